/* The commands other than run and serve.  Each has its name in argv[0], and returns its code. */
#ifndef LOCKFENCE_CLI_COMMANDS_H
#define LOCKFENCE_CLI_COMMANDS_H

#include "cli/db/db.h"

extern int list_main(int argc, char **argv);
extern int status_main(int argc, char **argv);
extern int history_main(int argc, char **argv);
extern int runs_main(int argc, char **argv);
extern int forget_main(int argc, char **argv);
extern int watch_main(int argc, char **argv);
extern int release_main(int argc, char **argv);

/* Of the commands that print a view. */
#define HELP_VIEW_OPTIONS                                                                          \
	"Options:\n" HELP_DBNAME "      --json              print a JSON array\n"                      \
	"      --standby           do not exit with 69 if only a standby can be read\n"

#endif
