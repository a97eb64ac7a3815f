/*
 * Functions that have no part in the protocol. Each does nothing, and returns
 * zero, false or NULL.
 */
SECTIONS
{
	/* PostgreSQL's. */
	PROVIDE(AcceptInvalidationMessages = do_nothing);
	PROVIDE(BackgroundWorkerUnblockSignals = do_nothing);
	PROVIDE(BlessTupleDesc = do_nothing);
	PROVIDE(CommandCounterIncrement = do_nothing);
	PROVIDE(CountDBConnections = do_nothing);
	PROVIDE(DirectFunctionCall1Coll = do_nothing);
	PROVIDE(EmitErrorReport = do_nothing);
	PROVIDE(FreeErrorData = do_nothing);
	PROVIDE(GetConfigOption = do_nothing);
	PROVIDE(GetCurrentCommandId = do_nothing);
	PROVIDE(GetTransactionSnapshot = do_nothing);
	PROVIDE(GetUserNameFromId = do_nothing);
	PROVIDE(HeapTupleHeaderGetDatum = do_nothing);
	PROVIDE(InitMaterializedSRF = do_nothing);
	PROVIDE(InvalidateCatalogSnapshot = do_nothing);
	PROVIDE(IsSubTransaction = do_nothing);
	PROVIDE(LockRelease = do_nothing);
	PROVIDE(ModifyWaitEvent = do_nothing);
	PROVIDE(PopActiveSnapshot = do_nothing);
	PROVIDE(PostmasterIsAliveInternal = do_nothing);
	PROVIDE(PreventCommandIfReadOnly = do_nothing);
	PROVIDE(ProcessConfigFile = do_nothing);
	PROVIDE(PushActiveSnapshot = do_nothing);
	PROVIDE(RecoveryInProgress = do_nothing);
	PROVIDE(RegisterSubXactCallback = do_nothing);
	PROVIDE(ReleaseSysCache = do_nothing);
	PROVIDE(SHMQueueDelete = do_nothing);
	PROVIDE(SHMQueueInsertAfter = do_nothing);
	PROVIDE(SHMQueueNext = do_nothing);
	PROVIDE(SPI_commit = do_nothing);
	PROVIDE(SPI_connect = do_nothing);
	PROVIDE(SPI_connect_ext = do_nothing);
	PROVIDE(SPI_finish = do_nothing);
	PROVIDE(SPI_inside_nonatomic_context = do_nothing);
	PROVIDE(SearchSysCache1 = do_nothing);
	PROVIDE(SetConfigOption = do_nothing);
	PROVIDE(SetCurrentStatementStartTimestamp = do_nothing);
	PROVIDE(SetUserIdAndSecContext = do_nothing);
	PROVIDE(SignalHandlerForConfigReload = do_nothing);
	PROVIDE(array_contains_nulls = do_nothing);
	PROVIDE(die = do_nothing);
	PROVIDE(errdetail = do_nothing);
	PROVIDE(errdetail_plural = do_nothing);
	PROVIDE(errhint = do_nothing);
	PROVIDE(escape_json = do_nothing);
	PROVIDE(get_database_name = do_nothing);
	PROVIDE(interval_out = do_nothing);
	PROVIDE(pgstat_clear_backend_activity_snapshot = do_nothing);
	PROVIDE(pgstat_report_activity = do_nothing);
	PROVIDE(pgstat_report_appname = do_nothing);
	PROVIDE(pgstat_report_stat = do_nothing);
	PROVIDE(pqsignal = do_nothing);
	PROVIDE(pqsignal_be = do_nothing);
	PROVIDE(quote_identifier = do_nothing);
	PROVIDE(s_lock = do_nothing);

	/* Those of the replaced files. */
	PROVIDE(end_reason_name = do_nothing);
	PROVIDE(first_at_commit = do_nothing);
	PROVIDE(history_find = do_nothing);
	PROVIDE(journal_close = do_nothing);
	PROVIDE(lf_count = do_nothing);
	PROVIDE(lf_observe = do_nothing);
	PROVIDE(lf_require_current_catalog = do_nothing);
	PROVIDE(lf_require_valid_min_standbys = do_nothing);
	PROVIDE(lf_set_local_token = do_nothing);
	PROVIDE(lf_stats_add = do_nothing);
	PROVIDE(lf_wait_event = do_nothing);
	PROVIDE(linger = do_nothing);
	PROVIDE(policies_refresh = do_nothing);
	PROVIDE(retention_purge_runs = do_nothing);
	PROVIDE(retention_trim_attempts = do_nothing);
	PROVIDE(retention_trim_history = do_nothing);
	PROVIDE(runs_delete = do_nothing);
	PROVIDE(vacuum_if_needed = do_nothing);

	/* These return one or true instead. */
	PROVIDE(GetCurrentSubTransactionId = return_one);
	PROVIDE(GetUserId = return_one);
	PROVIDE(LockAcquire = return_one);
	PROVIDE(SearchSysCacheExists = return_one);
	PROVIDE(WaitEventSetCanReportClosed = return_one);
	PROVIDE(has_privs_of_role = return_one);
	PROVIDE(lf_catalog_is_current = return_one);
	PROVIDE(lf_history_rows = return_one);
	PROVIDE(policy_admits_role = return_one);
	PROVIDE(receivers_chosen_have_flushed = return_one);
	PROVIDE(store_file = return_one);
}
INSERT AFTER .text;
