/*
 * database.c
 *		The committed contents of the extension's tables.
 */
#include "postgres.h"

#include "test/simulator/checks/checks.h"
#include "test/simulator/report.h"
#include "test/simulator/world/database.h"

Database database;

void
database_create(void)
{
	database = (Database){.origin = {{SYSTEM_IDENTIFIER, 1, 0, START_OF_RUN - SECONDS(1)}}};
}

static void
apply_change(const Change *change, const WalRecord *record)
{
	switch (change->kind)
	{
		case CHANGE_ROW:
			database.rows[change->number] = change->row;
			database.slots = Max(database.slots, change->number + 1);
			break;
		case CHANGE_RUN:
			check(database.run_done[change->number] == NULL, RUN_ONCE, "run %d is completed twice",
				  (int) change->number);
			database.run_done[change->number] = record;
			database.run_token[change->number] = change->token;
			break;
		case CHANGE_ORIGIN:
			database.origin = change->origin;
			database.origin_written = record->position;
			break;
		case CHANGE_STANDBY_MEMORY:
			database.remembers_standby = change->number > 0;
			break;
		case CHANGE_SEQUENCE:
			database.sequence = database.sequence_logged = change->number;
			break;
		case CHANGE_HISTORY:
		case CHANGE_ATTEMPT:
			break;
	}
}

void
database_apply(WalRecord *record)
{
	bool is_replay = record->visible_at != 0;

	if (!is_replay)
		record->visible_at = present;
	ledger_note_commit(record, is_replay);
	for (const Change *change = record->changes; change != NULL; change = change->next)
		apply_change(change, record);
	if (!is_replay)
		ledger_check_table(record);
}

void
database_recover(void)
{
	database_create();
	ledger_forget_table();
	for (XLogRecPtr position = 1; position <= wal_end(); position++)
		database_apply(wal_record(position));
	ledger_excuse_losses();
}
