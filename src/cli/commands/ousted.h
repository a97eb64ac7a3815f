/* Saying whom a forced release ousted, and until when they may still be working. */
#ifndef LOCKFENCE_CLI_OUSTED_H
#define LOCKFENCE_CLI_OUSTED_H

#include "cli/commands/query_command.h"

/* The grants that the release is about to end, for the caller to clear.  NULL on failure. */
extern PGresult *ousted_look_before(QueryCommand *command);

/* Writes a message for each holder, after a release that succeeded.  The look may be NULL. */
extern void ousted_report(QueryCommand *command, const PGresult *look);

#endif
