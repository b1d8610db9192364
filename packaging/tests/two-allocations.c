/* Asks the driver twice for 600 MiB, and prints its two answers. */
int printf(const char *format, ...);
int cuInit(unsigned flags);
int cuCtxCreate_v2(void **context, unsigned flags, int device);
int cuMemAlloc_v2(unsigned long long *address, unsigned long bytes);

int main(void)
{
	void *context;
	unsigned long long address;

	if (cuInit(0) || cuCtxCreate_v2(&context, 0, 0))
		return 1;
	int first = cuMemAlloc_v2(&address, 600 << 20);
	printf("%d %d\n", first, cuMemAlloc_v2(&address, 600 << 20));
	return 0;
}
