/*
 * access_log.c
 *		A line of JSON for each request.
 *
 * Headers, the query and a problem's detail stay out of it, since a client can
 * put a secret in any of them.
 */
#include "cli/serve/access_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "cli/common/message.h"
#include "cli/common/text.h"

#define MAX_METHOD_BYTES 10
#define MAX_PATH_BYTES 1600 /* enough for any name, with every byte escaped */

static const char *log_path; /* NULL unless the log is a file */
static FILE *log_file;
static bool is_failing; /* guarded by the file's lock */

/* O_NONBLOCK: a named pipe whose reader has gone or stalls must not stop the server. */
static int
open_file(void)
{
	int fd = open(log_path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC | O_NONBLOCK, 0640);

	if (fd < 0)
		message("could not open the access log \"%s\": %s", log_path, strerror(errno));
	return fd;
}

bool
access_log_open(const char *path)
{
	int fd;

	if (path == NULL)
		return true;
	if (strcmp(path, "-") == 0)
	{
		log_file = stdout;
		return true;
	}
	log_path = path;
	fd = open_file();
	if (fd >= 0)
		log_file = allocated(fdopen(fd, "a"));
	return fd >= 0;
}

void
access_log_reopen(void)
{
	int fd = log_path != NULL ? open_file() : -1;

	if (fd < 0)
		return;
	flockfile(log_file);
	dup2(fd, fileno(log_file));
	funlockfile(log_file);
	close(fd);
}

static void
write_time(void)
{
	struct timespec now;
	struct tm utc;
	char seconds[32];

	clock_gettime(CLOCK_REALTIME, &now);
	strftime(seconds, sizeof(seconds), "%Y-%m-%dT%H:%M:%S", gmtime_r(&now.tv_sec, &utc));
	fprintf(log_file, "{\"time\": \"%s.%03ldZ\"", seconds, now.tv_nsec / 1000000);
}

static void
write_text(const char *key, const char *text, size_t max_bytes)
{
	char *shortened;

	if (text == NULL || text[0] == '\0')
		return;
	shortened = allocated(strndup(text, max_bytes));
	fprintf(log_file, ", \"%s\": ", key);
	text_write_json(log_file, shortened);
	free(shortened);
}

static void
write_client(const Request *request)
{
	const struct sockaddr *address =
		MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)
			->client_addr;
	socklen_t length =
		address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : sizeof(struct sockaddr_in);
	char host[NI_MAXHOST] = "";

	getnameinfo(address, length, host, sizeof(host), NULL, 0, NI_NUMERICHOST);
	write_text("client", host, sizeof(host));
}

static void
write_number(const char *key, int64_t number)
{
	if (number != 0)
		fprintf(log_file, ", \"%s\": %" PRId64, key, number);
}

void
access_log_write(const Request *request)
{
	bool failed;

	if (log_file == NULL)
		return;
	flockfile(log_file);
	write_time();
	write_client(request);
	write_text("role", request->role.name, ROLE_MAX_BYTES);
	write_text("method", request->head.method, MAX_METHOD_BYTES);
	write_text("path", request->head.path, MAX_PATH_BYTES);
	write_text("holder", request->holder, REQUEST_MAX_HOLDER_BYTES);
	write_number("token", request->token);
	write_number("status", request->answer.status);
	write_text("problem", request->answer.problem_type, SIZE_MAX);
	fprintf(log_file, ", \"ms\": %" PRId64 "}\n", clock_now() - request->arrival);

	failed = fflush(log_file) != 0;
	if (failed && !is_failing)
		message("could not write the access log: %s", strerror(errno));
	is_failing = failed;
	clearerr(log_file);
	funlockfile(log_file);
}
