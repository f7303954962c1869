// Waits in the way that its rank's argument names, until SIGUSR1 comes. Exits 1 if the wait ends
// before that. Model-written.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

static char buffer[1 << 20];

static void pass(int signal) { _exit(0); }

static void *wait_in(void *how) {
    int ends[2];
    socketpair(AF_UNIX, SOCK_STREAM, 0, ends);
    if (strstr(how, "timed"))
        setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){1000}, sizeof(struct timeval));
    if (strstr(how, "epoll")) epoll_wait(epoll_create1(0), (void *)buffer, 1, -1);
    if (strstr(how, "signal")) sigwaitinfo(&(sigset_t){0}, NULL);
    if (strstr(how, "recv")) recv(ends[0], buffer, 1, 0);
    if (strstr(how, "read")) read(ends[0], buffer, 1);
    if (strstr(how, "write")) write(ends[0], buffer, sizeof buffer);
    _exit(1);
}

int main(int count, char **words) {
    char *rank = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("OMPI_COMM_WORLD_RANK");
    char *how = words[1 + atoi(rank)];
    signal(SIGUSR1, pass);
    if (strstr(how, "thread")) {
        pthread_t thread;
        pthread_create(&thread, NULL, wait_in, how);
        pause();
    } else {
        wait_in(how);
    }
    return 1;
}
