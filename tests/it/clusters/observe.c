/* Writes to the file `seen` what this process was started with. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
  char text[4096];
  sigset_t mask;
  FILE *seen = fopen("seen", "w");
  for (int at = 0; at < argc; at++) fprintf(seen, "word %s\n", argv[at]);
  fprintf(seen, "folder %s\n", getcwd(text, sizeof text));
  for (int fd = 0; fd < 256; fd++)
    if (fcntl(fd, F_GETFD) >= 0) fprintf(seen, "descriptor %d, terminal %d\n", fd, isatty(fd));
  sigprocmask(SIG_BLOCK, NULL, &mask);
  for (int number = 1; number < 32; number++) {
    struct sigaction action;
    sigaction(number, NULL, &action);
    if (action.sa_handler == SIG_IGN) fprintf(seen, "ignores %d\n", number);
    if (sigismember(&mask, number)) fprintf(seen, "blocks %d\n", number);
  }
  if (isatty(0))
    fprintf(seen, "in the foreground %d\n", tcgetpgrp(0) == getpgrp());
  else if (fgets(text, sizeof text, stdin))
    fprintf(seen, "input %s", text);
}
