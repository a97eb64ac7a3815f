/*
 * update.c
 *		What the update script cannot do in SQL. It drops these functions again.
 */
#include "postgres.h"

#include "commands/extension.h"
#include "utils/builtins.h"

#include "lock/ipc/clock.h"
#include "lock/ipc/mailbox.h"
#include "lock/model/tables.h"

/* Lock calls were refused until now. That lengthens the outage of the restart. */
PG_FUNCTION_INFO_V1(lockfence_note_update);
Datum
lockfence_note_update(PG_FUNCTION_ARGS)
{
	mailbox_note_out_until(mailbox_of(lf_current_install()), lf_clock_now());
	PG_RETURN_VOID();
}

/*
 * Runs a GRANT or a REVOKE as if the administrator had typed it. PostgreSQL
 * takes those of a script for part of the extension, and leaves them out of dumps.
 */
PG_FUNCTION_INFO_V1(lockfence_run_outside_script);
Datum
lockfence_run_outside_script(PG_FUNCTION_ARGS)
{
	bool was_creating = creating_extension;

	/* After an error, the script's caller resets the flag. */
	creating_extension = false;
	(void) table_run_sql(text_to_cstring(PG_GETARG_TEXT_PP(0)));
	creating_extension = was_creating;
	PG_RETURN_VOID();
}
