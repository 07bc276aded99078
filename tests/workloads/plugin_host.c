// Loads, calls and unloads each library named, says where its entry point was, and waits for a
// line of input.
#include <dlfcn.h>
#include <stdio.h>

#include "handshake.h"

int main(int count, char **arguments) {
    for (int index = 1; index < count; index++) {
        void *library = dlopen(arguments[index], RTLD_NOW);
        void (*enter)(void) = dlsym(library, "enter_plugin");
        enter();
        dlclose(library);
        dprintf(STDOUT_FILENO, "%p\n", enter);
        await_line();
    }
    return 0;
}
