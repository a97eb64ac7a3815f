/*
 * metrics.c
 *		/metrics, in Prometheus's text format.
 *
 * The view has a row for each sample, with those of a family together. A
 * family's type shows in the names of its samples.
 *
 * Prometheus discards an answer that is not 200, so an outage is told in a sample.
 */
#include "cli/serve/metrics.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/text.h"
#include "cli/serve/call.h"
#include "cli/serve/own_metrics.h"

enum
{
	COLUMN_NAME,
	COLUMN_LABELS,
	COLUMN_VALUE
};

static const Statement read_samples = {
	.sql = "SELECT name, labels, value FROM lockfence.metrics WHERE value IS NOT NULL",
	.needs_timeout = true};

/* The length of the name without the suffix, or 0 if it has no such suffix. */
static size_t
stem_length(const char *name, const char *suffix)
{
	const char *last_word = strrchr(name, '_');

	return last_word != NULL && strcmp(last_word, suffix) == 0 ? (size_t) (last_word - name) : 0;
}

/* Returns the name of the histogram that the sample is part of, for the caller to free, or NULL. */
static char *
find_histogram(const PGresult *samples, const char *name)
{
	size_t stem =
		stem_length(name, "_bucket") + stem_length(name, "_sum") + stem_length(name, "_count");

	for (int row = 0; stem > 0 && row < PQntuples(samples); row++)
	{
		const char *other = PQgetvalue(samples, row, COLUMN_NAME);

		if (stem_length(other, "_bucket") == stem && strncmp(other, name, stem) == 0)
			return allocated(strndup(name, stem));
	}
	return NULL;
}

/* Writes the comments of the sample's family, unless that is *family already. */
static void
enter_family(FILE *out, const PGresult *samples, const char *name, char **family)
{
	char *histogram = find_histogram(samples, name);
	char *next = histogram != NULL ? histogram : allocated(strdup(name));
	const char *type = stem_length(name, "_total") > 0 ? "counter" : "gauge";

	if (*family == NULL || strcmp(*family, next) != 0)
		fprintf(out, "# HELP %s See the Monitoring page of lockfence's manual.\n# TYPE %s %s\n",
				next, next, histogram != NULL ? "histogram" : type);
	free(*family);
	*family = next;
}

static void
write_label_value(FILE *out, const char *text)
{
	fputc('"', out);
	for (; *text != '\0'; text++)
	{
		if (strchr("\\\"\n", *text) != NULL)
			fputc('\\', out);
		fputc(*text == '\n' ? 'n' : *text, out);
	}
	fputc('"', out);
}

/* In SQL_ASCII a job's name may not be UTF-8, which a label must be. Its bytes then show as \xff.
 */
static json_t *
parse_labels(const char *json)
{
	bool is_utf8 = text_is_utf8(json);
	char *text = NULL;
	size_t size = 0;
	FILE *out = allocated(open_memstream(&text, &size));
	json_t *labels;

	for (const unsigned char *byte = (const unsigned char *) json; *byte != '\0'; byte++)
	{
		if (is_utf8 || *byte < 0x80)
			fputc(*byte, out);
		else
			fprintf(out, "\\\\x%02x", *byte);
	}
	fclose(out);
	labels = json_loads(text, 0, NULL);
	free(text);
	return labels;
}

static void
write_labels(FILE *out, const char *json)
{
	json_t *labels = parse_labels(json);
	char separator = '{';
	const char *key;
	json_t *value;

	json_object_foreach(labels, key, value)
	{
		char *number = json_is_string(value) ? NULL : allocated(json_dumps(value, JSON_ENCODE_ANY));

		fprintf(out, "%c%s=", separator, key);
		write_label_value(out, number != NULL ? number : json_string_value(value));
		free(number);
		separator = ',';
	}
	if (separator != '{')
		fputc('}', out);
	json_decref(labels);
}

/* The samples are NULL if the database gave none. */
static char *
format_samples(const PGresult *samples)
{
	char *text = NULL;
	size_t size = 0;
	FILE *out = allocated(open_memstream(&text, &size));
	char *family = NULL;

	own_metrics_write(out, samples != NULL);
	for (int row = 0; samples != NULL && row < PQntuples(samples); row++)
	{
		const char *name = PQgetvalue(samples, row, COLUMN_NAME);

		enter_family(out, samples, name, &family);
		fputs(name, out);
		write_labels(out, PQgetvalue(samples, row, COLUMN_LABELS));
		fprintf(out, " %s\n", PQgetvalue(samples, row, COLUMN_VALUE));
	}
	free(family);
	fclose(out);
	return text;
}

static PGresult *
ask_database(const Role *role, DbError *error)
{
	DbLimit limit = call_scrape_limit(clock_now());
	PGresult *samples;
	Db db;

	if (!call_connect(CALL_SCRAPE, &db, &limit, error))
		return NULL;
	samples = call_on(&db, role, &read_samples, &limit, error);
	pool_return(CALL_SCRAPE, &db);
	return samples;
}

void
handle_metrics(Request *request)
{
	DbError error;
	PGresult *samples = ask_database(&request->role, &error);

	/* A caller whose role may not read the metrics is no sign of an outage. */
	if (samples == NULL && request->role.name[0] != '\0' &&
		db_error_is(&error, SQLSTATE_NOT_ALLOWED))
	{
		call_answer_failure(&request->answer, &request->role, &error);
		return;
	}
	if (samples == NULL)
		call_log_outage(&error);
	answer_text(&request->answer, "text/plain; version=0.0.4; charset=utf-8",
				format_samples(samples));
	PQclear(samples);
}
