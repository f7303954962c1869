/* An MPI program in which each rank does as its own argument says, and the last rank's goes for the rest:

     ok          takes part in a barrier and finalises
     exit:N      leaves with N while the others wait
     signal:N    raises that signal instead
     abort:N     calls MPI_Abort
     after:N     does as `ok`, and then exits with N
     late:N      the same, half a second later */
#include <mpi.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);

    char *action = strtok(argv[rank + 1 < argc ? rank + 1 : argc - 1], ":");
    char *digits = strtok(NULL, ":");
    int number = digits ? atoi(digits) : 0;
    if (!strcmp(action, "exit")) exit(number);
    if (!strcmp(action, "signal")) raise(number);
    if (!strcmp(action, "abort")) MPI_Abort(MPI_COMM_WORLD, number);

    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    if (!strcmp(action, "late")) usleep(500000);
    return number;
}
