/* Allocates through the real HIP that HIP_LIBRARY names: each argument is MiB for hipMalloc, or one of the words below. It prints each answer. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void *hip;

#define CALL(name, ...) ((int (*)()) dlsym(hip, #name))(__VA_ARGS__)

static const char *name_of(int error)
{
	return ((const char *(*) (int) ) dlsym(hip, "hipGetErrorName"))(error);
}

static void print_cards(void)
{
	char address[32];
	int count = 0;

	CALL(hipGetDeviceCount, &count);
	printf("cards:");
	for (int card = 0; card < count; card++)
		if (!CALL(hipDeviceGetPCIBusId, address, (int) sizeof(address), card))
			printf(" %s", address);
	printf("\n");
}

static void print_sizes(void)
{
	size_t free = 0, total = 0, of_device = 0;

	CALL(hipMemGetInfo, &free, &total);
	CALL(hipDeviceTotalMem, &of_device, 0);
	printf("%zu/%zu %zu\n", free >> 20, total >> 20, of_device >> 20);
}

int main(int count, char **arguments)
{
	/* A hipMemAllocationProp for pinned memory on the first card. */
	int properties[16] = { 1, 0, 1, 0 };
	void *last = NULL, *other;

	if (!(hip = dlopen(getenv("HIP_LIBRARY"), RTLD_NOW)))
		return puts(dlerror()), 1;
	for (char **word = arguments + 1; *word; word++) {
		size_t bytes = (size_t) atoi(*word + strcspn(*word, "0123456789")) << 20;

		if (!strcmp(*word, "cards"))
			print_cards();
		else if (!strcmp(*word, "sizes"))
			print_sizes();
		else if (!strcmp(*word, "free"))
			puts(name_of(CALL(hipFree, last)));
		else if (!strncmp(*word, "host:", 5))
			puts(name_of(CALL(hipHostMalloc, &other, bytes, 0)));
		else if (!strncmp(*word, "create:", 7))
			puts(name_of(CALL(hipMemCreate, &other, bytes, properties, 0ULL)));
		else if (!strncmp(*word, "fine:", 5))
			puts(name_of(CALL(hipExtMallocWithFlags, &other, bytes, 1)));
		else {
			int error = CALL(hipMalloc, &other, bytes);

			last = error ? last : other;
			puts(name_of(error));
		}
	}
	return 0;
}
