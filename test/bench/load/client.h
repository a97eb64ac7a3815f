/* One connection, performing operations one after another without ever blocking. */
#ifndef LOAD_CLIENT_H
#define LOAD_CLIENT_H

#include <libpq-fe.h>
#include <stdatomic.h>

#include "options.h"
#include "tally.h"

/* The sizes for which the capacity figures are stated. */
#define NAME_BYTES 50
#define HOLDER_BYTES 30

/* What all clients of a run share. Times are seconds on the monotonic clock. */
typedef struct Run
{
	Options options;
	double measure_from;
	double measure_until;
	atomic_bool stopping;
	atomic_llong operations_begun;
	atomic_int last_holder;
} Run;

/* Each of the first three awaits the reply to the statement of that name. */
typedef enum Step
{
	STEP_ACQUIRE,
	STEP_RELEASE,
	STEP_REPEAT,
	STEP_SLEEP,
	STEP_DONE
} Step;

typedef struct Client
{
	Run *run;
	int number;
	PGconn *conn;
	int parameter_counts[STEP_REPEAT + 1];
	unsigned short random_state[3];

	Step step;
	PGresult *reply;	  /* to the statement under way */
	double wake_at;		  /* in STEP_SLEEP */
	double began_at;	  /* of the operation under way; 0 between operations */
	bool took_from_other; /* the grant in hand follows another client's */
	char name[NAME_BYTES + 1];
	char holder[HOLDER_BYTES + 1];
	char token[32]; /* empty unless the client holds its lock */
	Tally tally;
} Client;

extern double monotonic_now(void);

/* Leaves the client asleep and due. Any failure, here or later, ends the program. */
extern void client_connect(Client *client, Run *run, int number);
extern void client_wake(Client *client);
extern void client_read(Client *client);

#endif
