/*
 * main.c
 *		Runs a range of seeds, and reports the first that fails.
 *
 * A seed runs without a trace. If it fails, it is run again with one.
 */
#include "postgres.h"

#include <getopt.h>
#include <signal.h>
#include <sys/time.h>
#include <time.h>

#include "test/simulator/report.h"
#include "test/simulator/world/run.h"
#include "test/simulator/world/scheduler.h"

#define DEFAULT_SEEDS 15000
#define LINE_BYTES 200
#define WATCHDOG_CPU_SECONDS 60

static const char *const check_names[CHECK_COUNT] = {
	[ONE_HOLDER] = "one_holder",
	[TOKENS_RISE] = "tokens_rise",
	[REPORTED_IS_SAFE] = "reported_is_safe",
	[REPORTED_STANDS] = "reported_stands",
	[LEASE_IS_KEPT] = "lease_is_kept",
	[ENDED_STAYS_ENDED] = "ended_stays_ended",
	[ENDS_WITH_SESSION] = "ends_with_session",
	[ARRIVAL_ORDER] = "arrival_order",
	[RETRY_FINDS_GRANT] = "retry_finds_grant",
	[FIRST_TERMS_STAND] = "first_terms_stand",
	[PLACE_IS_KEPT] = "place_is_kept",
	[PLACE_LAPSES] = "place_lapses",
	[PLACE_IS_TRUE] = "place_is_true",
	[UNCLAIMED_IS_UNTOLD] = "unclaimed_is_untold",
	[WITHDRAW_IS_FINAL] = "withdraw_is_final",
	[LATE_CALL_IS_REFUSED] = "late_call_is_refused",
	[SLEEPERS_ARE_FEW] = "sleepers_are_few",
	[SLEEPER_RETURNS] = "sleeper_returns",
	[NO_STALE_COMMIT] = "no_stale_commit",
	[RUN_ONCE] = "run_once",
	[FINISH_YIELDS] = "finish_yields",
	[ONE_ATTEMPT] = "one_attempt",
	[OUTCOME_IS_TRUE] = "outcome_is_true",
	[FAILED_IS_WITHDRAWN] = "failed_is_withdrawn",
	[GRACE_IS_GIVEN] = "grace_is_given",
	[GRACE_IS_EARNED] = "grace_is_earned",
	[BATCH_IS_BOUNDED] = "batch_is_bounded",
	[RENEWALS_GO_FIRST] = "renewals_go_first",
	[ERROR_IS_OWN] = "error_is_own",
	[LIVENESS] = "liveness",
	[NO_LEAK] = "no_leak",
	[NO_CRASH] = "no_crash",
};

extern char per_run_start[], per_run_end[];
extern const char built_from[]; /* the Makefile defines it */

bool tracing;

static long first_seed = 1;
static long last_seed = DEFAULT_SEEDS;
static long seconds_to_run;
static long lines_to_show = 40;
static const char *only_check;
static bool keep_going;

static char (*lines)[LINE_BYTES];
static long line_count;
static jmp_buf after_failure;
static Check broken_check;
static char complaint[LINE_BYTES];

void
add_to_trace(const char *format, ...)
{
	char *line = lines[line_count++ % lines_to_show];
	int used = snprintf(line, LINE_BYTES, "%11.6f %-11s ", seconds(present), me->label);
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(line + used, LINE_BYTES - used, format, arguments);
	va_end(arguments);
}

void
fail(Check broken, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(complaint, sizeof(complaint), format, arguments);
	va_end(arguments);
	broken_check = broken;
	_longjmp(after_failure, 1);
}

static void
on_fatal_signal(int number)
{
	fail(NO_CRASH, "%s", number == SIGVTALRM ? "a loop that never waits" : strsignal(number));
}

static void
catch_fatal_signals(void)
{
	static char stack[1 << 16];
	struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_NODEFER | SA_ONSTACK};
	const int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGVTALRM};

	sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof(stack)}, NULL);
	for (size_t i = 0; i < lengthof(numbers); i++)
		sigaction(numbers[i], &action, NULL);
}

/* Returns the number of calls that were made, or -1 if a check failed. */
static int
run_afresh(long seed)
{
	static char *pristine;
	size_t size = (uintptr_t) per_run_end - (uintptr_t) per_run_start;

	if (pristine == NULL)
		pristine = memcpy(malloc(size), per_run_start, size);
	memcpy(per_run_start, pristine, size);
	setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_sec = WATCHDOG_CPU_SECONDS}, NULL);
	if (_setjmp(after_failure) != 0)
		return -1;
	return run_seed(seed);
}

static void
print_trace(long seed)
{
	tracing = true;
	lines = calloc(lines_to_show, LINE_BYTES);
	(void) run_afresh(seed);
	for (long i = Max(0, line_count - lines_to_show); i < line_count; i++)
		printf("%s\n", lines[i % lines_to_show]);
}

static bool
read_arguments(int count, char **arguments)
{
	static const struct option options[] = {{"seconds", required_argument, NULL, 's'},
											{"lines", required_argument, NULL, 'l'},
											{"only", required_argument, NULL, 'o'},
											{"keep-going", no_argument, NULL, 'k'},
											{0}};
	char *rest = "";
	int option;

	while (*rest == '\0' && (option = getopt_long(count, arguments, "", options, NULL)) != -1)
	{
		if (option == 's')
			seconds_to_run = strtol(optarg, &rest, 10);
		else if (option == 'l')
			lines_to_show = strtol(optarg, &rest, 10);
		else if (option == 'o')
			only_check = optarg;
		else if (option == 'k')
			keep_going = true;
		else
			return false;
	}
	if (*rest == '\0' && optind < count)
	{
		first_seed = last_seed = strtol(arguments[optind++], &rest, 10);
		if (*rest == '-')
			last_seed = strtol(rest + 1, &rest, 10);
	}
	else if (seconds_to_run > 0)
		first_seed = time(NULL) * 1000000;
	if (seconds_to_run > 0)
		last_seed = LONG_MAX;
	return *rest == '\0' && optind == count && lines_to_show > 0 && first_seed <= last_seed;
}

int
main(int count, char **arguments)
{
	time_t began = time(NULL);
	long calls = 0;
	long failures = 0;
	long seed;
	double rate;

	if (!read_arguments(count, arguments))
	{
		fprintf(stderr, "usage: simulate [--seconds N] [--lines N] [--only CHECK] [--keep-going] "
						"[SEED[-SEED]]\n");
		return 2;
	}
	catch_fatal_signals();
	for (seed = first_seed; seed <= last_seed; seed++)
	{
		int made = run_afresh(seed);

		if (made < 0 && (only_check == NULL || strcmp(only_check, check_names[broken_check]) == 0))
		{
			if (!keep_going)
				print_trace(seed);
			printf("Seed %ld breaks %s: %s.\n", seed, check_names[broken_check], complaint);
			if (!keep_going)
				return 1;
			failures++;
		}
		calls += Max(made, 0);
		if (seconds_to_run > 0 && time(NULL) - began >= seconds_to_run)
			last_seed = seed;
	}
	rate = (double) calls * CLOCKS_PER_SEC / (double) clock();
	if (first_seed == last_seed)
		print_trace(first_seed);
	printf(
		"Seeds %ld to %ld at commit %s: %ld failed, %ld calls, %.0f a second of processor time.\n",
		first_seed, last_seed, built_from, failures, calls, rate);
	return failures > 0;
}
