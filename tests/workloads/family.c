// Makes processes in the way that its argument names. Each process leaks a known number of bytes
// in a function of its own, as its very first act, and says its role and pid.
#define _GNU_SOURCE
#include <linux/sched.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "handshake.h"

#define LEAKER(name, bytes)                                                                        \
    NOINLINE static void *name(void) {                                                             \
        void *block = keep(malloc(bytes));                                                         \
        introduce(#name);                                                                          \
        return block;                                                                              \
    }

static void introduce(const char *role) {
    char line[64];
    snprintf(line, sizeof line, "%s %d", role, getpid());
    say(line);
}

LEAKER(in_parent, 1000)
LEAKER(in_child, 2000)
LEAKER(in_grandchild, 3000)
LEAKER(after_exec, 4000)
LEAKER(in_successor, 5000)
LEAKER(after_main_thread, 6000)

static char *exec_arguments[] = {NULL, "executed", NULL};
static pthread_t main_thread;

static void reap(pid_t child) {
    int status;
    if (child < 0 || waitpid(child, &status, __WALL) != child || status != 0) {
        _exit(1);
    }
}

static void *execute(void *unused) {
    execv(exec_arguments[0], exec_arguments);
    _exit(1);
}

static int cloned(void *unused) { return !in_child(); }

static void fork_twice(void *inherited) {
    pid_t child = fork();
    if (child == 0) {
        in_child();
        free(inherited);
        pid_t grandchild = fork();
        if (grandchild == 0) {
            _exit(!in_grandchild());
        }
        reap(grandchild);
        _exit(0);
    }
    reap(child);
}

static void *fork_from_thread(void *inherited) {
    fork_twice(inherited);
    return NULL;
}

static void reuse_a_pid(void) {
    pid_t first = fork();
    if (first == 0) {
        _exit(!in_child());
    }
    reap(first);
    // Start times count in hundredths of a second.
    usleep(20 * 1000);
    struct clone_args same_pid = {
        .exit_signal = SIGCHLD, .set_tid = (unsigned long)&first, .set_tid_size = 1};
    pid_t second = syscall(SYS_clone3, &same_pid, sizeof same_pid);
    if (second == 0) {
        _exit(!in_successor());
    }
    reap(second);
}

static void *outlive_main_thread(void *unused) {
    pthread_join(main_thread, NULL);
    introduce("alone");
    while (await_line()) {
        after_main_thread();
    }
    exit(0);
}

int main(int count, char **arguments) {
    const char *way = arguments[1];
    if (!strcmp(way, "executed")) {
        return !after_exec();
    }
    void *block = in_parent();
    exec_arguments[0] = arguments[0];
    pthread_t thread;
    pid_t child;
    if (!strcmp(way, "fork")) {
        fork_twice(block);
    } else if (!strcmp(way, "threaded-fork")) {
        pthread_create(&thread, NULL, fork_from_thread, block);
        pthread_join(thread, NULL);
    } else if (!strcmp(way, "clone")) {
        static char stack[1 << 16] __attribute__((aligned(16)));
        reap(clone(cloned, stack + sizeof stack, 0, NULL));
    } else if (!strcmp(way, "vfork")) {
        if ((child = vfork()) == 0) {
            execute(NULL);
        }
        reap(child);
        keep(in_successor());
    } else if (!strcmp(way, "spawn")) {
        posix_spawn(&child, arguments[0], NULL, NULL, exec_arguments, environ);
        reap(child);
        keep(in_successor());
    } else if (!strcmp(way, "exec")) {
        execute(NULL);
    } else if (!strcmp(way, "threaded-exec")) {
        pthread_create(&thread, NULL, execute, NULL);
        pthread_join(thread, NULL);
    } else if (!strcmp(way, "reuse")) {
        reuse_a_pid();
    } else if (!strcmp(way, "main-exits")) {
        main_thread = pthread_self();
        pthread_create(&thread, NULL, outlive_main_thread, NULL);
        pthread_exit(NULL);
    } else {
        return 2;
    }
    return 0;
}
