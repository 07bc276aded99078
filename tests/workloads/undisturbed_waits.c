// Waits while a child sends signals that this process ignores, every millisecond and without end.
// Each wait must time out as if they were never sent. Then a handled signal must interrupt one.
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <time.h>

#include "handshake.h"

enum { TIMEOUT_MS = 200 };

static void handle(int number) {}

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static void report(const char *call, int result, long start) {
    int error = result < 0 ? errno : 0;
    const char *outcome = error == EINTR ? "interrupted" : "timed out";
    printf("%s %s%s\n", call, outcome, now_ms() - start < TIMEOUT_MS ? " early" : "");
}

int main(void) {
    signal(SIGUSR1, SIG_IGN);
    pid_t parent = getpid(), child = fork();
    if (child == 0) {
        int numbers[] = {SIGCHLD, SIGUSR1, SIGWINCH, SIGURG, SIGCONT};
        for (int sent = 0; kill(parent, numbers[sent % 5]) == 0; sent++) {
            usleep(1000);
        }
        return 0;
    }

    int epoll = epoll_create1(0);
    struct epoll_event event;
    long start = now_ms();
    report("epoll_wait", epoll_wait(epoll, &event, 1, TIMEOUT_MS), start);

    sigset_t awaited;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGUSR2);
    struct timespec timeout = {.tv_nsec = TIMEOUT_MS * 1000000L};
    start = now_ms();
    report("sigtimedwait", sigtimedwait(&awaited, NULL, &timeout), start);

    signal(SIGUSR1, handle);
    report("with a handler, epoll_wait", epoll_wait(epoll, &event, 1, -1), 0);
    kill(child, SIGKILL);
    return 0;
}
