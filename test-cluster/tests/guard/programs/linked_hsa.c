/* With LIBRARY, a library that is linked to HSA and allocates 600 MiB twice. Without, a program that loads it. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

#ifdef LIBRARY
typedef int visitor(uint64_t handle, void *data);
int hsa_init(void);
int hsa_iterate_agents(visitor *, void *);
int hsa_amd_agent_iterate_memory_pools(uint64_t agent, visitor *, void *);
int hsa_amd_memory_pool_allocate(uint64_t pool, size_t bytes, uint32_t flags, void **pointer);

static int keep_last(uint64_t handle, void *kept)
{
	*(uint64_t *) kept = handle;
	return 0;
}

static int keep_first(uint64_t handle, void *kept)
{
	return !keep_last(handle, kept);
}

void allocate_twice(void)
{
	uint64_t card, pool;
	void *pointer;

	hsa_init();
	hsa_iterate_agents(keep_last, &card);
	hsa_amd_agent_iterate_memory_pools(card, keep_first, &pool);
	for (int turn = 0; turn < 2; turn++)
		printf(" %#x", hsa_amd_memory_pool_allocate(pool, 600 << 20, 0, &pointer));
}
#else
extern int hsa_init(void) __attribute__((weak));

int main(void)
{
	printf(hsa_init || dlsym(RTLD_DEFAULT, "hsa_init") ? "HSA is there;" : "no HSA yet;");
	((void (*)(void)) dlsym(dlopen("./user.so", RTLD_NOW), "allocate_twice"))();
	return 0;
}
#endif
