/* Messages on stderr. */
#include "cli/common/message.h"

#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli/common/duration.h"
#include "cli/common/exit_code.h"
#include "cli/common/text.h"

static void PRINTF_LIKE(1, 0) write_message(const char *format, va_list arguments)
{
	char *text = NULL;
	char *escaped;

	if (vasprintf(&text, format, arguments) < 0)
		text = NULL;
	escaped = text_escaped(allocated(text));
	fprintf(stderr, "lockfence: %s\n", escaped);
	free(escaped);
	free(text);
}

void
message(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_message(format, arguments);
	va_end(arguments);
}

int
usage_error(const char *command, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	write_message(format, arguments);
	va_end(arguments);
	fprintf(stderr, "Try \"lockfence %s%s--help\".\n", command ? command : "", command ? " " : "");
	return EXIT_USAGE;
}

int
option_error(const char *command, int option, char *const *argv)
{
	const char *word = argv[optind - 1];

	/* Never echo the value: a mistyped --dbname=... may hold a password. */
	int length = (int) strcspn(word, "= ");

	if (option == ':')
		return usage_error(command, "option %.*s needs a value", length, word);
	if (optopt == 0)
		return usage_error(command, "unknown option %.*s", length, word);
	if (strncmp(word, "--", 2) == 0 && word[length] == '=' && optind > 1 &&
		(optopt > 0x7F || word[2] == optopt))
		return usage_error(command, "option %.*s takes no value", length, word);
	return usage_error(command, "unknown option -%c", optopt);
}

int
option_duration(const char *command, const char *option, Millis shortest, Millis *duration)
{
	const char *problem = duration_parse(optarg, duration);

	/* The value stays out of it if it is the next option: that may hold a password. */
	if (problem != NULL && optarg[0] == '-' && strchr("0123456789", optarg[1]) == NULL)
		return usage_error(command, "option %s needs a value", option);
	if (problem != NULL)
		return usage_error(command, "invalid %s \"%s\": %s", option, optarg, problem);
	if (*duration < shortest)
		return usage_error(command, "%s must be at least %s", option,
						   duration_format(shortest).text);
	return EXIT_OK;
}
