/* Printing a query's rows on stdout. */
#include "cli/commands/rows.h"

#include <locale.h>
#include <stdlib.h>

#include "cli/common/system.h"
#include "cli/common/text.h"

#define HEADING (-1)

/* Past this, one long name would push every other row off the screen. */
#define WIDEST_COLUMN 48

/* The fixed OIDs of the types that JSON does not quote. */
enum
{
	TYPE_BOOLEAN = 16,
	TYPE_BIGINT = 20,
	TYPE_INTEGER = 23,
	TYPE_DOUBLE = 701
};

static char *
escaped_cell(const PGresult *rows, int row, int column)
{
	if (row == HEADING)
		return text_escaped(PQfname(rows, column));
	if (PQgetisnull(rows, row, column))
		return text_escaped("-");
	if (PQftype(rows, column) == TYPE_BOOLEAN)
		return text_escaped(*PQgetvalue(rows, row, column) == 't' ? "yes" : "NO");
	return text_escaped(PQgetvalue(rows, row, column));
}

static int
column_width(const PGresult *rows, int column)
{
	int widest = 0;

	for (int row = HEADING; row < PQntuples(rows); row++)
	{
		char *cell = escaped_cell(rows, row, column);
		int width = text_width(cell);

		if (width > widest && width <= WIDEST_COLUMN)
			widest = width;
		free(cell);
	}
	return widest;
}

void
rows_print_table(const PGresult *rows, int columns)
{
	int *widths = allocated(calloc((size_t) columns, sizeof(int)));

	/* For the widths of characters; without it they count as one column each. */
	setlocale(LC_CTYPE, "C.UTF-8");
	for (int column = 0; column < columns; column++)
		widths[column] = column_width(rows, column);

	for (int row = HEADING; row < PQntuples(rows); row++)
		for (int column = 0; column < columns; column++)
		{
			char *cell = escaped_cell(rows, row, column);
			int padding = widths[column] - text_width(cell);

			if (column == columns - 1)
				puts(cell);
			else
				printf("%s%*s  ", cell, padding > 0 ? padding : 0, "");
			free(cell);
		}
	free(widths);
}

static void
print_json_value(const PGresult *rows, int row, int column)
{
	const char *value = PQgetvalue(rows, row, column);
	Oid type = PQftype(rows, column);

	if (PQgetisnull(rows, row, column))
		fputs("null", stdout);
	else if (type == TYPE_BOOLEAN)
		fputs(*value == 't' ? "true" : "false", stdout);
	else if (type == TYPE_BIGINT || type == TYPE_INTEGER || type == TYPE_DOUBLE)
		fputs(value, stdout);
	else
		text_write_json(stdout, value);
}

void
rows_print_object(const PGresult *rows, int row)
{
	for (int column = 0; column < PQnfields(rows); column++)
	{
		printf("%s\"%s\": ", column == 0 ? "{" : ", ", PQfname(rows, column));
		print_json_value(rows, row, column);
	}
	putchar('}');
}

void
rows_print_json(const PGresult *rows)
{
	putchar('[');
	for (int row = 0; row < PQntuples(rows); row++)
	{
		fputs(row == 0 ? "\n  " : ",\n  ", stdout);
		rows_print_object(rows, row);
	}
	puts(PQntuples(rows) > 0 ? "\n]" : "]");
}
