/*
 * Gathers static variables by their lifetime. Each simulated process has its own
 * copy of the first kind, and each seed starts with a fresh copy of the second.
 */
SECTIONS
{
	.per_process :
	{
		per_process_start = .;
		*(per_process)
		*/src/*.o(.data .bss)
		per_process_end = .;
	}
	.per_run :
	{
		per_run_start = .;
		*/test/simulator/*/*.o(.data .bss)
		per_run_end = .;
	}
}
INSERT AFTER .data;
