/*
 * One process on two cards. After each step it prints the step's name, the driver's status, and the
 * MiB that are free on devices 0 and 1. Device 0 is current in every step unless the name says so.
 */
#include <stdint.h>
#include <stdio.h>

#define MIB (UINT64_C(1) << 20)
typedef uint64_t handle;

int cuInit(unsigned);
int cuDevicePrimaryCtxRetain(handle *, int);
int cuCtxCreate_v2(handle *, unsigned, int);
int cuCtxDestroy_v2(handle);
int cuCtxSetCurrent(handle);
int cuCtxSynchronize(void);
int cuDeviceTotalMem_v2(uint64_t *, int);
int cuMemGetInfo_v2(uint64_t *, uint64_t *);
int cuMemAlloc_v2(handle *, uint64_t);
int cuMemFree_v2(handle);
int cuMemCreate(handle *, uint64_t, const void *, uint64_t);
int cuMemRelease(handle);
int cuMemMap(uint64_t, uint64_t, uint64_t, handle, uint64_t);
int cuMemUnmap(uint64_t, uint64_t);
int cuDeviceGetDefaultMemPool(handle *, int);
int cuMemAllocFromPoolAsync(handle *, uint64_t, handle, handle);
int cuMemFreeAsync(handle, handle);
int cuGraphCreate(handle *, unsigned);
int cuGraphAddMemAllocNode(handle *, handle, void *, size_t, void *);
int cuGraphInstantiateWithFlags(handle *, handle, uint64_t);
int cuGraphLaunch(handle, handle);
int cuGraphDestroy(handle);
int cuGraphExecDestroy(handle);
int cuDeviceGraphMemTrim(int);

/* CUDA_MEM_ALLOC_NODE_PARAMS, which begins as CUmemAllocationProp does. */
struct placement {
	uint32_t pinned, handle_types, on_device, device;
	uint64_t rest[11], bytes, address;
};

static handle contexts[2];

static void report(const char *step, int status)
{
	uint64_t free[2], total;

	for (int device = 1; device >= 0; device--) {
		cuCtxSetCurrent(contexts[device]);
		cuMemGetInfo_v2(&free[device], &total);
	}
	printf("%s: %d %d %d\n", step, status, (int) (free[0] / MIB), (int) (free[1] / MIB));
}

int main(void)
{
	struct placement on[2] = { { 1, 0, 1, 0 }, { 1, 0, 1, 1 } };
	handle memory, physical[2], mem_pool, graph, node, executable, context;
	uint64_t sizes[2], start = UINT64_C(1) << 40;

	cuInit(0);
	for (int device = 0; device < 2; device++) {
		cuDevicePrimaryCtxRetain(&contexts[device], device);
		cuDeviceTotalMem_v2(&sizes[device], device);
	}
	printf("sizes: %d %d\n", (int) (sizes[0] / MIB), (int) (sizes[1] / MIB));
	report("contexts", 0);

	cuCtxSetCurrent(contexts[1]);
	report("allocate with 1 current", cuMemAlloc_v2(&memory, 600 * MIB));
	report("free it", cuMemFree_v2(memory));

	report("too much physical memory on 1", cuMemCreate(&physical[1], 800 * MIB, &on[1], 0));
	for (int device = 0; device < 2; device++) {
		cuMemCreate(&physical[device], 600 * MIB, &on[device], 0);
		cuMemMap(start + device * 600 * MIB, 600 * MIB, 0, physical[device], 0);
		cuMemRelease(physical[device]);
	}
	report("map memory of both", 0);
	report("unmap both at once", cuMemUnmap(start, 1200 * MIB));

	cuDeviceGetDefaultMemPool(&mem_pool, 1);
	report("too much from the memory pool of 1", cuMemAllocFromPoolAsync(&memory, 800 * MIB, mem_pool, 0));
	report("less from it", cuMemAllocFromPoolAsync(&memory, 640 * MIB, mem_pool, 0));
	cuMemFreeAsync(memory, 0);
	report("free that and wait", cuCtxSynchronize());

	cuGraphCreate(&graph, 0);
	on[1].bytes = 800 * MIB;
	report("too large a node on 1", cuGraphAddMemAllocNode(&node, graph, NULL, 0, &on[1]));
	on[1].bytes = 500 * MIB;
	cuGraphAddMemAllocNode(&node, graph, NULL, 0, &on[1]);
	cuGraphInstantiateWithFlags(&executable, graph, 0);
	report("launch a smaller one", cuGraphLaunch(executable, 0));
	cuMemFree_v2(on[1].address);
	cuGraphDestroy(graph);
	cuGraphExecDestroy(executable);
	report("destroy and trim", cuDeviceGraphMemTrim(1));

	report("another context on 1", cuCtxCreate_v2(&context, 0, 1));
	cuCtxSetCurrent(context);
	report("allocate in it", cuMemAlloc_v2(&memory, 200 * MIB));
	report("one context too many on 1", cuCtxCreate_v2(&memory, 0, 1));
	report("destroy the first", cuCtxDestroy_v2(context));
	return 0;
}
