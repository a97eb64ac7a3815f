/* The program's commands.  Each takes its own name as argv[0] and returns the exit code. */
#ifndef LOCKFENCE_CLI_COMMANDS_H
#define LOCKFENCE_CLI_COMMANDS_H

extern int run_main(int argc, char **argv);
extern int list_main(int argc, char **argv);
extern int status_main(int argc, char **argv);
extern int watch_main(int argc, char **argv);
extern int release_main(int argc, char **argv);

#define HELP_DBNAME "  -d, --dbname CONNINFO   a database name, connection string or URI\n"

#endif
