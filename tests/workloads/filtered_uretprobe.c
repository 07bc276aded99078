// Preloaded into memtrace, stands in for a kernel whose seccomp filters refuse the system call that
// return probes make.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>

enum { SYS_URETPROBE = 335 };

static long (*real_syscall)(long, ...);

__attribute__((constructor)) static void find_real(void) {
    real_syscall = dlsym(RTLD_NEXT, "syscall");
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number == SYS_URETPROBE) {
        errno = EPERM;
        return -1;
    }
    return real_syscall(number, a, b, c, d, e, f);
}
