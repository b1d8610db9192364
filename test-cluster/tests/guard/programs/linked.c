/* Asks for 500 MiB twice, through the dynamic linker alone, and prints both results. */
#include <stdio.h>

int cuInit(unsigned), cuCtxCreate_v2(void **, unsigned, int), cuMemAlloc_v2(void **, size_t);

int main(void)
{
	void *context, *memory;
	int first;

	cuInit(0);
	cuCtxCreate_v2(&context, 0, 0);
	first = cuMemAlloc_v2(&memory, 500 << 20);
	printf("%d %d\n", first, cuMemAlloc_v2(&memory, 500 << 20));
}
