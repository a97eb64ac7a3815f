/* Printing a query's rows on stdout. */
#ifndef LOCKFENCE_CLI_ROWS_H
#define LOCKFENCE_CLI_ROWS_H

#include <libpq-fe.h>

/* SQL that writes a timestamp in ISO 8601 and UTC, whatever the DateStyle. */
#define UTC_TEXT(time) "to_char(" time " AT TIME ZONE 'UTC', 'YYYY-MM-DD\"T\"HH24:MI:SS.MS\"Z\"')"

/* A column that keeps its name: in UTC for a table, and with all its digits for JSON. */
#define IN_UTC(column) UTC_TEXT(column) " AS " column
#define IN_ISO_8601(column) "to_json(" column ") #>> '{}' AS " column

/* The first so many columns, aligned under their names, one line a row.  NULL shows as "-". */
extern void rows_print_table(const PGresult *rows, int columns);

/* A JSON array of objects. */
extern void rows_print_json(const PGresult *rows);

/* One row as a JSON object, with no newline. */
extern void rows_print_object(const PGresult *rows, int row);

#endif
