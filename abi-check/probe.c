/* Prints the layout as we declare it (SIDE_OURS) or as Slurm does (SIDE_REAL). */
#ifdef SIDE_REAL
#include "real.h"
#define FIELD(structure, member, type, ...) \
	printf(#structure "." #member " at %zu, %s\n", offsetof(structure, member), \
	       __builtin_types_compatible_p(type, __typeof__(((structure *) 0)->member)) ? \
		       #type : "of another type");
#else
#include "all.h"
#define FIELD(structure, member, type, ...) \
	printf(#structure "." #member " at %d, " #type "\n", PER_RELEASE(__VA_ARGS__));
#endif

#include <stddef.h>
#include <stdio.h>

#define CONSTANT(name) printf(#name " is %lld\n", (long long) (name));
#define STRUCTURE(name) printf(#name " has %zu bytes\n", sizeof(name));
#define MEMBER(structure, member) \
	printf(#structure "." #member " at %zu, %zu bytes\n", offsetof(structure, member), \
	       sizeof(((structure *) 0)->member));

int main(void)
{
#include "declared.h"
#include "fields.h"
}
