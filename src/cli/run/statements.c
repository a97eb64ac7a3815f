/*
 * The SQL for the lock that the options ask for.
 *
 * No statement leaves anything in the session, which a pooler may give to
 * another client.
 */
#include "cli/run/statements.h"

#include <inttypes.h>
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

/* Those after the name.  The grace is set for this statement alone, as they are evaluated. */
static char *
acquire_arguments(Millis grace)
{
	if (grace == NOT_GIVEN)
		return format_text("$2, $3, $4, $5");
	return format_text(
		"$2 || left(set_config('lockfence.grace', '%" PRId64 "ms', true), 0), $3, $4, $5", grace);
}

static char *
wait_statement(const RunOptions *options, const char *arguments)
{
	if (options->name_count > 1)
		return format_text("CALL lockfence.wait_for_all($1, %s)", arguments);
	if (options->max_holders > 0)
		return format_text("CALL lockfence.wait_for_shared($1, %s, max_holders => %d)", arguments,
						   options->max_holders);
	return format_text("CALL lockfence.wait_for%s($1, %s)", options->shared ? "_shared" : "",
					   arguments);
}

Statements
statements_create(const RunOptions *options)
{
	char *arguments = acquire_arguments(options->grace);
	Statements made = {
		.names = array_of_names(options),
		.wait = wait_statement(options, arguments),
		.try_once =
			format_text("SELECT token, state FROM lockfence.acquire_once($1, $6, %s)", arguments),
	};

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
	free(arguments);
	return made;
}

void
statements_free(Statements *statements)
{
	free(statements->names);
	free(statements->lock);
	free(statements->wait);
	free(statements->try_once);
}
