/* Prints its PID. For each line NAME=VALUE it sets that variable, and prints its PID again. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

extern char **environ;

int main(void)
{
	char line[256];

	for (;;) {
		printf("%d\n", getpid());
		fflush(stdout);
		if (scanf("%255s", line) != 1)
			return 0;
#ifdef COPY
		/* To name the variable gives the executable a copy, which the library then uses. */
		if (strcmp(line, "break") == 0) {
			environ = (char **)8;
			continue;
		}
#endif
		putenv(strdup(line));
	}
}
