/* Whether the machine has the time zone that it is set to. */
#ifndef LOCKFENCE_CLI_RUN_ZONE_H
#define LOCKFENCE_CLI_RUN_ZONE_H

/* Returns NULL if it has, and otherwise the zone's name, for the caller to free. */
extern char *zone_find_missing(void);

#endif
