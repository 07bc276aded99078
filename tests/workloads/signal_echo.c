// Says "signal N" for each signal that it handles, with the value of a queued one, and "line" for
// each line of input.
#include <signal.h>
#include <stdio.h>

#include "handshake.h"

static void echo(int number, siginfo_t *info, void *context) {
    char line[64];
    int value = info->si_code == SI_QUEUE ? info->si_value.sival_int : 0;
    snprintf(line, sizeof line, "signal %d value %d", number, value);
    say(line);
}

int main(void) {
    int numbers[] = {SIGHUP,  SIGINT,  SIGQUIT,  SIGTERM, SIGUSR1,
                     SIGUSR2, SIGALRM, SIGWINCH, SIGURG,  SIGRTMIN + 3};
    struct sigaction action = {.sa_sigaction = echo, .sa_flags = SA_SIGINFO | SA_RESTART};
    sigfillset(&action.sa_mask);
    for (size_t index = 0; index < sizeof numbers / sizeof *numbers; index++) {
        sigaction(numbers[index], &action, NULL);
    }
    char line[64];
    snprintf(line, sizeof line, "ready %d", getpid());
    say(line);
    while (await_line()) {
        say("line");
    }
    return 7;
}
