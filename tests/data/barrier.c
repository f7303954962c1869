/* Usage: barrier [fail|crash|hang]. Under `hang`, each rank creates ready.<rank>, and then the
 * middle rank stays out of the barrier. */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void stay_away(void) {
  for (;;) pause();
}

int main(int argc, char **argv) {
  const char *mode = argc > 1 ? argv[1] : "";
  const char *note = getenv("NOTE");
  int rank, size;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  printf("rank %d of %d %s\n", rank, size, note ? note : "");
  fflush(stdout);
  if (strcmp(mode, "crash") == 0 && rank == 0) raise(SIGSEGV);
  if (strcmp(mode, "hang") == 0) {
    char name[32];
    snprintf(name, sizeof name, "ready.%d", rank);
    fclose(fopen(name, "w"));
    if (rank == size / 2) stay_away();
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return strcmp(mode, "fail") == 0 ? 3 : 0;
}
