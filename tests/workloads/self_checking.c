// Does, round after round, all that makes memtrace step in: it allocates, starts threads, forks,
// calls exec, loads a library and signals itself. It checks every result, and aborts on a wrong
// one. For each line of input it finishes one more round and says "intact".
#include <assert.h>
#include <dlfcn.h>
#include <math.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>

#include "handshake.h"

static volatile sig_atomic_t signals_handled;

static void count_signal(int number) { signals_handled++; }

static void *churn(void *unused) {
    for (int size = 1; size < 300000; size *= 3) {
        unsigned char *block = keep(calloc(size, 1));
        assert(block[size - 1] == 0);
        memset(block, size, size);
        block = keep(realloc(block, size * 2));
        assert(block[size - 1] == (unsigned char)size);
        free(block);
    }
    return NULL;
}

static void one_round(char *program) {
    pthread_t thread;
    assert(pthread_create(&thread, NULL, churn, NULL) == 0);
    for (int sent = 0; sent < 200; sent++) {
        int before = signals_handled;
        raise(SIGUSR1);
        assert(signals_handled == before + 1);
    }
    assert(pthread_join(thread, NULL) == 0);

    void *library = dlopen("libm.so.6", RTLD_NOW);
    double (*root)(double) = dlsym(library, "sqrt");
    assert(root(49) == 7);
    dlclose(library);

    pid_t child = fork();
    if (child == 0) {
        churn(NULL);
        execl(program, program, "child", NULL);
        abort();
    }
    int status;
    assert(waitpid(child, &status, WUNTRACED) == child);
    assert(WIFEXITED(status) && WEXITSTATUS(status) == 42);
}

int main(int count, char **arguments) {
    if (count > 1) {
        churn(NULL);
        return 42;
    }
    signal(SIGUSR1, count_signal);
    char line[64];
    snprintf(line, sizeof line, "ready %d", getpid());
    say(line);
    for (;;) {
        int asked = poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, 1) > 0;
        if (asked && !await_line()) {
            return 0;
        }
        one_round(arguments[0]);
        if (asked) {
            say("intact");
        }
    }
}
