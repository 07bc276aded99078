// A 32-bit program that needs no 32-bit C library: it says "ready" and exits with 5 at the end of
// its input.
static int system_call(int number, int first, const void *second, int third) {
    __asm__ volatile("int $0x80" : "+a"(number) : "b"(first), "c"(second), "d"(third) : "memory");
    return number;
}

void _start(void) {
    enum { EXIT = 1, READ = 3, WRITE = 4 };
    char byte;
    system_call(WRITE, 1, "ready\n", 6);
    while (system_call(READ, 0, &byte, 1) > 0) {
    }
    system_call(EXIT, 5, 0, 0);
}
