/* Usage: stall ODD_RANK. Each rank creates ready.<rank> and waits for ever, and the odd one does so
 * in another function. It makes no MPI call, so any launcher will do. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void stay_away(void) {
  for (;;) pause();
}

void wait_for_all(void) {
  for (;;) pause();
}

int main(int argc, char **argv) {
  const char *rank = getenv("PMI_RANK") ? getenv("PMI_RANK") : getenv("SLURM_PROCID");
  char name[32];
  snprintf(name, sizeof name, "ready.%s", rank);
  fclose(fopen(name, "w"));
  if (argc > 1 && strcmp(rank, argv[1]) == 0) stay_away();
  wait_for_all();
}
