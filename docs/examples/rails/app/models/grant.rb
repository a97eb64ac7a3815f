# A lock, held through plain SQL. Call Grant.hold outside any transaction.
class Grant
  Lost = Class.new(StandardError)

  def self.hold(name, holder:, ttl: 30.seconds)
    # A GET request may run on a replica, where lock calls fail and reads lag.
    ActiveRecord::Base.connected_to(role: :writing) do
      token = call("CALL lockfence.wait_for(?, ?, ?)", name, holder, ttl.iso8601)
      ActiveRecord::Base.connection.clear_query_cache # The last holder may have changed what we read.
      yield new(name, token)
    ensure
      try_call("SELECT lockfence.release(?, ?)", name, token) if token
    end
  end

  # Unlike select_value, execute is never answered from the query cache.
  def self.call(*sql)
    ActiveRecord::Base.connection.execute(ActiveRecord::Base.sanitize_sql(sql)).getvalue(0, 0)
  end

  def self.try_call(*sql)
    ActiveRecord::Base.connection.verify! # Reconnects if it must.
    call(*sql)
  rescue ActiveRecord::ActiveRecordError, PG::Error
    nil
  end

  def initialize(name, token)
    @name, @token = name, token
  end

  def renew
    Grant.call("SELECT lockfence.renew(?, ?)", @name, @token)
  end

  def step
    first_error = nil # A rollback that fails raises its own error in place of this one.
    renew
    ActiveRecord::Base.transaction(requires_new: true) do
      Grant.call("SELECT lockfence.guard(?, ?)", @name, @token)
      yield.tap { Grant.call("SELECT 1") } # After a swallowed error, COMMIT would roll back in silence.
    rescue => first_error
      raise
    end
  rescue => error
    error = first_error || error
    from_database = error.is_a?(ActiveRecord::ActiveRecordError) || error.is_a?(PG::Error)
    lost = from_database && Grant.try_call("SELECT lockfence.is_held(?, ?)", @name, @token) == false
    raise lost ? Lost.new(error.message) : error
  end
end
