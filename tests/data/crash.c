/* Usage: crash MODE. Rank 1 prints a last line and then goes wrong in the way that MODE names,
 * while the others wait for it. */
#include <mpi.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static sigjmp_buf recovery;
static int *volatile nowhere;

void *write_nowhere(void *unused) {
  *nowhere = 1;
  return unused;
}

void *stay_away(void *unused) {
  while (pause()) {}
  return unused;
}

void recover(int number) { siglongjmp(recovery, number); }

void raise_again(int number) {
  signal(number, SIG_DFL);
  raise(number);
}

void go_wrong(const char *mode) {
  struct sigaction at_once = {.sa_handler = raise_again, .sa_flags = SA_NODEFER};
  pthread_t thread;
  if (strcmp(mode, "fault") == 0) write_nowhere(NULL);
  if (strcmp(mode, "abort") == 0) abort();
  if (strcmp(mode, "mpi_abort") == 0) MPI_Abort(MPI_COMM_WORLD, 5);
  if (strcmp(mode, "hang") == 0) stay_away(NULL);
  if (strcmp(mode, "handler") == 0) {
    sigaction(SIGSEGV, &at_once, NULL);
    write_nowhere(NULL);
  }
  if (strcmp(mode, "thread") == 0) {
    pthread_create(&thread, NULL, stay_away, NULL);
    pthread_create(&thread, NULL, write_nowhere, NULL);
    pthread_join(thread, NULL);
  }
  if (strcmp(mode, "recover") == 0) {
    signal(SIGSEGV, recover);
    if (sigsetjmp(recovery, 1) == 0) write_nowhere(NULL);
  }
}

int main(int argc, char **argv) {
  char name[32];
  int rank;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  printf("this is rank %d\n", rank);
  fflush(stdout);
  MPI_Barrier(MPI_COMM_WORLD);
  snprintf(name, sizeof name, "ready.%d", rank);
  fclose(fopen(name, "w"));
  if (rank == 1) {
    fprintf(stderr, "last words\n");
    go_wrong(argv[1]);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return 0;
}
