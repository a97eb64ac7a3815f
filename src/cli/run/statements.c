/*
 * The SQL that renews and releases the lock that the options ask for.
 *
 * No statement leaves anything in the session, which a pooler may give to
 * another client.
 */
#include "cli/run/statements.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/common/system.h"
#include "cli/common/text.h"

static char *
array_of_names(const RunOptions *options)
{
	char *array = NULL;
	size_t size = 0;
	FILE *out = allocated(open_memstream(&array, &size));

	for (int i = 0; i < options->name_count; i++)
	{
		char *element = text_array_element(options->names[i]);

		fprintf(out, "%c%s", i == 0 ? '{' : ',', element);
		free(element);
	}
	fputc('}', out);
	fclose(out);
	return allocated(array);
}

Statements
statements_create(const RunOptions *options)
{
	Statements made = {.names = array_of_names(options)};

	if (options->name_count > 1)
	{
		made.lock = format_text("%s", made.names);
		made.renew = "SELECT name, renewed FROM lockfence.renew_all($1, ARRAY[$2::bigint], $3)";
		made.release = "SELECT name, released FROM lockfence.release_all($1, ARRAY[$2::bigint])"
					   " WHERE $3::interval IS NULL"; /* a set has no min_hold */
	}
	else
	{
		made.lock = format_text("%s", options->names[0]);
		made.renew = "SELECT $1::text, lockfence.renew($1, $2, $3)";
		made.release = "SELECT $1::text, lockfence.release($1, $2, $3)";
	}
	return made;
}

void
statements_free(Statements *statements)
{
	free(statements->names);
	free(statements->lock);
}
