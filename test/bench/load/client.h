/* One client, performing operations one after another. */
#ifndef LOAD_CLIENT_H
#define LOAD_CLIENT_H

#include <stdatomic.h>
#include <stddef.h>

#include "options.h"
#include "tally.h"

/* The sizes for which the capacity figures are stated. */
#define NAME_BYTES 50
#define HOLDER_BYTES 30

typedef char Name[NAME_BYTES + 1];

/* The locks of one call. */
typedef struct LockSet
{
	Name *names;
	char token[80];
} LockSet;

/* What all clients do for a while.  Times are seconds on the monotonic clock. */
typedef struct Phase
{
	Call first; /* of each operation */
	Call last;
	int count; /* operations of each client; 0 for no limit */
	double until;
	atomic_int last_holder;
} Phase;

typedef enum State
{
	STATE_READY, /* its call has yet to be sent */
	STATE_CALLING,
	STATE_ASLEEP,
	STATE_DONE
} State;

typedef enum Reply
{
	REPLY_INCOMPLETE,
	REPLY_NO,
	REPLY_QUEUED,
	REPLY_YES
} Reply;

typedef struct Client
{
	const Options *options;
	int number;
	unsigned short random_state[3];
	char holder[HOLDER_BYTES + 1];
	LockSet *sets;
	int64_t operations; /* begun in all phases */

	Phase *phase;
	int begun; /* operations in this phase */
	Tally tally;
	State state;
	double wake_at;

	/* The operation under way. */
	LockSet *set;
	Call call;
	struct Line *line;
	Reply reply;
	double retry_in; /* with REPLY_QUEUED */
	double began_at;
	bool refused;		  /* it has asked for the lock in vain */
	bool took_from_other; /* its grant follows another client's */
} Client;

extern double monotonic_now(void);

/* Zeroed.  Any failure, here or below, ends the program. */
extern void *allocate(size_t count, size_t size);

extern void client_init(Client *client, const Options *options, int number);

/* Leaves the client asleep and due. */
extern void client_enter(Client *client, Phase *phase);
extern void client_wake(Client *client);

/* Acts on client->reply. */
extern void client_answer(Client *client);

/* The second argument of client->call. */
extern const char *client_argument(const Client *client);

#endif
