/*
 * Telling a login that will never succeed from a server that is away.
 *
 * The server may word its errors in any language.  libpq shows the SQLSTATE of a
 * failed login only at another verbosity, which can be set only on a connection
 * that exists.  So an error whose text is not known takes a second try.
 */
#include <string.h>

#include "cli/common/system.h"
#include "cli/db/internal.h"

/* libpq writes this after the severity of an error that came from the server. */
#define AFTER_SEVERITY ":  "

/* PgBouncer gives every error the same SQLSTATE, and never translates one. */
static const char *const refusal_texts[] = {
	"authentication failed",
	"no such user",
	"no such database",
	"\" does not exist",
	"not permitted to log in",
	"login rejected",
	"unsupported startup parameter",
};

/* libpq's own.  They count only if no server has spoken, as sslmode=prefer goes on without TLS. */
static const char *const misfit_texts[] = {
	"was required",
	"encryption required",
	"channel binding",
	"authentication method requirement",
	"certificate verify failed",
	"certificate file",
	"does not match host name",
	"private key file",
	"invalid integer value",
	"invalid port number",
	"could not parse network address",
};

static const char *const refusal_sqlstates[] = {
	AFTER_SEVERITY "22", /* a bad value in PGOPTIONS */
	AFTER_SEVERITY "28", /* the password, the role, or pg_hba.conf */
	AFTER_SEVERITY "3D", /* no such database */
	AFTER_SEVERITY "42", /* no right to connect, or an unknown setting */
};

static bool
says_any(const PGconn *conn, const char *const *texts, size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (strstr(PQerrorMessage(conn), texts[i]) != NULL)
			return true;
	return false;
}

LoginFailure
db_sort_login_failure(PGconn *conn)
{
	const char *text = PQerrorMessage(conn);

	if (PQconnectionNeedsPassword(conn) || says_any(conn, refusal_texts, COUNT_OF(refusal_texts)))
		return LOGIN_REFUSED;

	if (strstr(text, AFTER_SEVERITY) == NULL)
	{
		if (strstr(text, PASSED_OVER) != NULL)
			return LOGIN_PUT_OFF;
		return says_any(conn, misfit_texts, COUNT_OF(misfit_texts)) ? LOGIN_REFUSED
																	: LOGIN_UNANSWERED;
	}

	PQsetErrorVerbosity(conn, PQERRORS_SQLSTATE);
	PQreset(conn);
	PQsetErrorVerbosity(conn, PQERRORS_DEFAULT);
	return says_any(conn, refusal_sqlstates, COUNT_OF(refusal_sqlstates)) ? LOGIN_REFUSED
																		  : LOGIN_PUT_OFF;
}
