/* Printing a query's rows on stdout. */
#ifndef LOCKFENCE_CLI_ROWS_H
#define LOCKFENCE_CLI_ROWS_H

#include <libpq-fe.h>

/* The first so many columns, aligned under their names, one line a row.  NULL shows as "-". */
extern void rows_print_table(const PGresult *rows, int columns);

/* A JSON array of objects. */
extern void rows_print_json(const PGresult *rows);

/* One row as a JSON object, with no newline. */
extern void rows_print_object(const PGresult *rows, int row);

#endif
