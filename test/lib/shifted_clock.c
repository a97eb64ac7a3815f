/*
 * Preloaded into a throwaway server to shift its wall clock by the number of
 * seconds in the file that SHIFTED_CLOCK_FILE names.
 *
 * The file is mapped, so a step reaches every process at the same instant and
 * reading the clock stays cheap and safe in a signal handler.  libfaketime
 * offers neither, and a running keeper does not see its steps.
 */
#include <dlfcn.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

typedef int (*ClockReader)(clockid_t, struct timespec *);

static ClockReader read_real_clock;
static const volatile int64_t *shift_seconds;

__attribute__((constructor)) static void
map_shift(void)
{
	const char *path = getenv("SHIFTED_CLOCK_FILE");
	int file = path ? open(path, O_RDONLY) : -1;

	read_real_clock = (ClockReader) dlsym(RTLD_NEXT, "clock_gettime");
	shift_seconds = mmap(NULL, sizeof(int64_t), PROT_READ, MAP_SHARED, file, 0);
	if (read_real_clock == NULL || shift_seconds == MAP_FAILED)
		abort();
	close(file);
}

int
clock_gettime(clockid_t clock_id, struct timespec *tp)
{
	int result;

	/* Another library's constructor may run before ours. */
	if (read_real_clock == NULL)
		map_shift();
	result = read_real_clock(clock_id, tp);
	if (result == 0 && clock_id == CLOCK_REALTIME)
		tp->tv_sec += *shift_seconds;
	return result;
}

int
gettimeofday(struct timeval *restrict tv, void *restrict tz)
{
	struct timespec now;
	int result = clock_gettime(CLOCK_REALTIME, &now);

	(void) tz;
	tv->tv_sec = now.tv_sec;
	tv->tv_usec = now.tv_nsec / 1000;
	return result;
}

time_t
time(time_t *timer)
{
	struct timespec now;

	clock_gettime(CLOCK_REALTIME, &now);
	if (timer != NULL)
		*timer = now.tv_sec;
	return now.tv_sec;
}
