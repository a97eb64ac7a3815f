/*
 * The lock protocol, for the SPIN model checker.  README.md says what it stands for.
 *
 * A line of the file "searches" sets the macros below.  Lists have an entry for each client.
 */

/* How many clients there are, and a list of how many lock calls each may make. */
#if !defined(CLIENTS) || !defined(CALLS)
#error "define CLIENTS and CALLS"
#endif

/* How many locks there are, and which of them each client wants, as bits.  Several are a set. */
#ifndef NAMES
#define NAMES 1
#define WANTS 1, 1, 1
#endif

/* Each client's max_holders.  1 is an exclusive grant. */
#ifndef LIMITS
#define LIMITS 1, 1, 1
#endif

/* How many transactions each may try, guarded by its grant of the first lock. */
#ifndef COMMITS
#define COMMITS 0, 0, 0
#endif

/* So many clients have a second session, in which a retry can overlap the original. */
#ifndef TWINS
#define TWINS 0
#endif

/* How far the clock may go, and a lease's length and grace, in ticks. */
#ifndef TICKS
#define TICKS 0
#endif
#ifndef TTL
#define TTL 1
#endif
#ifndef GRACE
#define GRACE 0
#endif

/* How many faults there may be, of those kinds that are defined: see faults.pml. */
#ifndef FAULTS
#define FAULTS 0
#endif

/*
 * With CANCELS, calls may be cancelled or time out.  With WATCHES, a second session may learn its
 * client's token from watch.  With ONCE, the clients compete for one run.
 */

#include "state.pml"
#include "properties.pml"
#include "mailbox.pml"
#include "outage.pml"
#include "decisions.pml"
#include "keeper.pml"
#include "client.pml"
#include "faults.pml"
