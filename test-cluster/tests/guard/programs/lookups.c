/* Built as a library and as a program. Checks dlsym, and prints the file that has cuLaunchKernel. */
#define _GNU_SOURCE
#include <assert.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#ifdef LIBRARY
int cudnnCreate(void) { return 7; }
int cuMemAlloc_v2(void) { return 8; }

/* RTLD_NEXT must search after this library. From the guard, it would find this function again. */
pid_t getsid(pid_t pid)
{
	pid_t (*next)(pid_t) = dlsym(RTLD_NEXT, "getsid");

	assert(next != getsid);
	return next(pid);
}

/* Python's imports look symbols up from constructors, under the loader's lock. */
__attribute__((constructor)) static void look_up_while_loading(void)
{
	dlsym(RTLD_DEFAULT, "cuMemFree_v2");
}
#else
static void *load_and_look_up(void *library)
{
	for (int round = 0; round < 200; round++) {
		void *handle = dlopen(library, RTLD_NOW);

		assert(((int (*)(void)) dlsym(handle, "cudnnCreate"))() == 7);
		assert(((int (*)(void)) dlsym(handle, "cuMemAlloc_v2"))() == 8);
		dlclose(handle);
	}
	return NULL;
}

int main(int count, char **arguments)
{
	pthread_t threads[4];
	void *driver;
	Dl_info launch;

	assert(getsid(0) >= 0);
	assert(!dlsym(RTLD_DEFAULT, "cuMemFree_v2") && dlerror());
	assert(dlsym(RTLD_DEFAULT, "printf") && !dlerror());
	for (int at = 0; at < 4; at++)
		pthread_create(&threads[at], NULL, load_and_look_up, arguments[1]);
	driver = dlopen("libcuda.so.1", RTLD_NOW);
	for (int at = 0; at < 4; at++)
		pthread_join(threads[at], NULL);
	assert(dlsym(driver, "cuMemFree_v2") && !dlerror());
	assert(!dlsym(driver, "cuModuleLoadFatBinary") && dlerror());
	dladdr(dlsym(driver, "cuLaunchKernel"), &launch);
	printf("%s\n", launch.dli_fname);
}
#endif
