/* Our dlsym and constructor, the C library's functions that it may lack, and what other runtimes need. */
#include <stddef.h>
#include <sys/syscall.h>

/*
 * dlsym learns what RTLD_NEXT means from its return address. So ours asks which function is
 * to answer, and then jumps there, leaving the caller's address in place.
 *
 * It is exported only under glibc's two symbol versions, neither as the default. musl binds no such
 * symbol, so its programs keep their own dlsym, which we would have no way to reach.
 */
__asm__(".text\n"
	".globl guard_dlsym\n"
	".type guard_dlsym, %function\n"
	"guard_dlsym:\n"
#if defined(__x86_64__)
	"	endbr64\n"
	"	push %rdi\n"
	"	push %rsi\n"
	"	push %rsi\n"
	"	call guard_choose_dlsym@PLT\n"
	"	pop %rsi\n"
	"	pop %rsi\n"
	"	pop %rdi\n"
	"	jmp *%rax\n"
#define FIRST_GLIBC "GLIBC_2.2.5"
#elif defined(__aarch64__)
	"	hint #34\n" /* bti c, in a form that older assemblers know */
	"	stp x0, x1, [sp, #-32]!\n"
	"	str x30, [sp, #16]\n"
	"	bl guard_choose_dlsym\n"
	"	mov x16, x0\n"
	"	ldr x30, [sp, #16]\n"
	"	ldp x0, x1, [sp], #32\n"
	"	br x16\n" /* With BTI, only a jump through x16 or x17 may land on a function. */
#define FIRST_GLIBC "GLIBC_2.17"
#else
#error "The guard runs on x86_64 and aarch64."
#endif
	".size guard_dlsym, . - guard_dlsym\n"
	".globl guard_dlsym_2_34\n"
	".set guard_dlsym_2_34, guard_dlsym\n"
	".symver guard_dlsym, dlsym@" FIRST_GLIBC "\n"
	".symver guard_dlsym_2_34, dlsym@GLIBC_2.34\n");

/*
 * Before glibc 2.34 these are in libdl, which we do not link, as loading it would slow every
 * process. One that lacks it can still reach us, from a module that the C library has loaded.
 */
extern void *dlvsym(void *, const char *, const char *) __attribute__((weak));
extern void *__libc_dlopen_mode(const char *, int) __attribute__((weak));
extern void *__libc_dlsym(void *, const char *) __attribute__((weak));

/* The C library's own dlsym or dlopen. */
void *guard_find_in_libdl(const char *name)
{
	void *const next = (void *) -1;
	const int lazily = 1;
	void *libdl;

	if (dlvsym)
		return dlvsym(next, name, FIRST_GLIBC);
	libdl = __libc_dlopen_mode ? __libc_dlopen_mode("libdl.so.2", lazily) : NULL;
	return libdl ? __libc_dlsym(libdl, name) : NULL;
}

/* glibc has only the first of these in libc.so.6, and musl only the second. */
extern int __register_atfork(void (*)(void), void (*)(void), void (*)(void), void *) __attribute__((weak));
extern int pthread_atfork(void (*)(void), void (*)(void), void (*)(void)) __attribute__((weak));

void guard_call_in_each_child(void (*handler)(void))
{
	if (__register_atfork)
		__register_atfork(NULL, NULL, handler, NULL);
	else if (pthread_atfork)
		pthread_atfork(NULL, NULL, handler);
}

/* Before glibc 2.17 it is in librt, without which a program in such an image could not start. */
extern int clock_gettime(int, void *) __attribute__((weak));
extern long syscall(long, ...);

void guard_read_clock(int clock, void *time)
{
	if (clock_gettime)
		clock_gettime(clock, time);
	else
		syscall(SYS_clock_gettime, clock, time);
}

/* glibc has it from 2.16. A program that has gained privileges must not obey its caller's variables. */
extern unsigned long getauxval(unsigned long) __attribute__((weak));

unsigned long guard_auxiliary_value(unsigned long kind)
{
	return getauxval ? getauxval(kind) : 0;
}

extern void guard_before_apptainer(char **arguments);

static int is_named(const char *path, const char *name)
{
	const char *file = path;

	for (; *path; path++)
		if (*path == '/')
			file = path + 1;
	while (*name && *file == *name)
		file++, name++;
	return *file == *name;
}

/*
 * Every process of a job runs this, so it calls nothing unless the process is a container runtime.
 * Only glibc passes these arguments.
 */
__attribute__((constructor)) static void at_start(int count, char **arguments)
{
	if (__register_atfork && count > 1 &&
	    (is_named(arguments[0], "apptainer") || is_named(arguments[0], "singularity")))
		guard_before_apptainer(arguments);
}

/* Rust's precompiled libraries name these, though the guard never unwinds. */
void rust_eh_personality(void)
{
}

void _Unwind_Resume(void)
{
	__builtin_trap();
}

/* AddressSanitizer would stop any program that has another library loaded before its own. */
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
