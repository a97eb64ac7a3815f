// A worker in plain SQL, with the PostgreSQL JDBC driver and a URL in JDBC_URL. A pool will do as
// the DataSource if it rolls back a connection that is handed back, as HikariCP does.
import java.sql.*;
import javax.sql.DataSource;
import org.postgresql.ds.PGSimpleDataSource;

public class Worker {
    static final String HOLDER = "java-worker", TTL = "30 seconds";

    @SuppressWarnings("serial")
    static class LockLost extends SQLException {
        LockLost(String name, SQLException cause) { super(name, "LF001", cause); }
    }

    interface Work { void run(Connection tx) throws SQLException; }

    /** Runs a statement, and returns its one value if it has one. */
    static Object run(Connection db, String sql, Object... values) throws SQLException {
        try (PreparedStatement statement = db.prepareStatement(sql)) {
            for (int i = 0; i < values.length; i++) statement.setObject(i + 1, values[i]);
            if (!statement.execute()) return null;
            ResultSet row = statement.getResultSet();
            return row.next() ? row.getObject(1) : null;
        }
    }

    record Grant(DataSource pool, String name, long token) implements AutoCloseable {
        static Grant hold(DataSource pool, String name) throws SQLException {
            try (Connection db = pool.getConnection()) {
                Object token = run(db, "CALL lockfence.wait_for(?, ?, ?::interval)", name, HOLDER, TTL);
                return new Grant(pool, name, (Long) token);
            }
        }

        void step(Work work) throws SQLException {
            try (Connection db = pool.getConnection()) { // Closing it rolls back.
                run(db, "SELECT lockfence.renew(?, ?)", name, token);
                db.setAutoCommit(false);
                run(db, "SELECT lockfence.guard(?, ?)", name, token);
                work.run(db);
                run(db, "SELECT 1"); // After a swallowed error, commit would roll back in silence.
                db.commit();
            } catch (SQLException error) {
                throw Boolean.FALSE.equals(tryCall("is_held")) ? new LockLost(name, error) : error;
            }
        }

        public void close() { tryCall("release"); }

        private Object tryCall(String function) {
            try (Connection db = pool.getConnection()) {
                return run(db, "SELECT lockfence." + function + "(?, ?)", name, token);
            } catch (SQLException error) {
                return null;
            }
        }
    }

    public static void main(String[] args) throws SQLException {
        PGSimpleDataSource pool = new PGSimpleDataSource();
        pool.setURL(System.getenv("JDBC_URL"));
        try (Grant grant = Grant.hold(pool, "billing")) {
            for (int id : new int[] {1, 2, 3}) {
                grant.step(tx -> run(tx, "UPDATE invoices SET billed_by = ? WHERE id = ?", HOLDER, id));
            }
        }
    }
}
