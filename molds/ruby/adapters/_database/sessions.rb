# frozen_string_literal: true

module Refork
  # Reads the statements that pass through Active Record and Sequel, to know which sessions they change.
  module DatabaseSessions
    # By class: the methods that every statement or driver's connection passes, and their handlers.
    WATCHED = {
      "ActiveRecord::ConnectionAdapters::AbstractAdapter" => { log: :active_record, raw_connection: :taken },
      "Sequel::Database" => { log_connection_yield: :sequel, synchronize: :lent },
      "Redis" => { select: :redis }
    }.freeze
    # Most statements are through after these two.
    PLAIN = /\A\s*(?:select|insert|update|delete|with|begin|commit|savepoint|release|rollback)\b/i
    SIGNS = /advisory_|_locks?\(|set_config| temp(?:orary)? |;|:=/i
    # The library runs a statement beneath one of these again on a new connection.
    CONNECTING = %w[
      configure_connection reconfigure_connection_timezone reconnect! new_connection make_new
      checkout_and_verify execute_prepared_statement
    ].freeze
    # Those by which drivers take a statement.
    SENDING = %i[exec async_exec sync_exec exec_params async_exec_params query execute execute_batch].freeze
    LIBRARIES = %r{/(?:active_record|sequel)/}
    ADVICE = "Make it last for one transaction, as with SET LOCAL or ON COMMIT DROP, or have the library " \
             "make it at each connect."

    @connections = ObjectSpace::WeakMap.new
    @awaited = WATCHED.dup

    class << self
      # An adapter is taken up too late for the first statements of a library that a request loads.
      def watch
        return if @watch

        name_of = Module.instance_method(:name)
        @watch = TracePoint.new(:end) { |event| wrap(event.self, name_of.bind_call(event.self)) }
        @watch.enable
      end

      # Those stay their mold's, unless the worker changes them further.
      def forget_inherited = @connections = ObjectSpace::WeakMap.new

      # The sessions that a worker has changed through objects of that class, by their open connections.
      def changed(class_name)
        return {} unless Origins.worker && (type = Adapters.loaded(class_name))
        raise Error, "it cannot see which statements this version runs" if @awaited.key?(class_name)

        sessions = @connections.keys.select { |each| open?(each) }.to_h { |each| [each, session_of(each)] }
        sessions.select { |_, session| session.owner.is_a?(type) && session.changes.any? }
      end

      # Whether an SQLite database of that name lasts only as long as its connections.
      def in_memory?(name)
        path, options = name.start_with?("file:") ? name.sub(%r{\Afile:(//[^/]*)?}, "").split("?", 2) : name
        /mode=memory|vfs=memdb/.match?(options) || !File.file?(path.to_s)
      end

      def driver_of(adapter)
        adapter.instance_variable_get(:@raw_connection) || adapter.instance_variable_get(:@connection)
      end

      # The rest are handlers for Wrapper.

      def active_record(adapter, arguments, _block)
        yield.tap { |rows| note(adapter, driver_of(adapter), arguments[0], rows) if telling?(arguments[0]) }
      end

      def sequel(database, arguments, _block)
        yield.tap { |result| note(database, arguments[1], arguments[0], result) if telling?(arguments[0]) }
      end

      # One that was taken out of its pool, as Action Cable's is, is never closed by the adapter.
      def taken(adapter, *)
        is_pooled = adapter.pool.respond_to?(:connections) && adapter.pool.connections.include?(adapter)
        yield.tap { |connection| watch_driver(adapter, connection) if is_pooled }
      end

      # The connection is the thread's until the outer call returns, so the app's block gets that one.
      def lent(database, arguments, block)
        return yield if !Origins.worker || LIBRARIES.match?(block&.source_location&.first || "/sequel/")

        database.send(:refork_synchronize, *arguments) do |connection|
          watch_driver(database, connection)
          yield
        end
      end

      def driver(connection, (sql), _block)
        yield.tap do |result|
          note(session_of(connection).owner, connection, sql, result) if telling?(sql) && !of_library?
        end
      end

      # Before version 5, it selects the same database again when it connects.
      def redis(client, *)
        yield.tap { note(client, client, "set database") if Origins.worker && ::Redis::VERSION.to_i >= 5 }
      end

      private

      def wrap(type, name)
        handlers = @awaited[name]
        has = ->(method) { type.method_defined?(method) || type.private_method_defined?(method, false) }
        return unless handlers&.keys&.all?(&has)

        handlers.each { |method, handler| Wrapper.around(type, [method], "DatabaseSessions.#{handler}") }
        @awaited.delete(name)
      end

      # A pattern refuses a text that is not valid in its encoding.
      def telling?(sql)
        !sql.is_a?(String) || !sql.valid_encoding? || !PLAIN.match?(sql) || SIGNS.match?(sql)
      end

      def note(owner, connection, sql, result = nil)
        return unless (session = session_for(owner, connection))

        text = sql.is_a?(String) ? sql : "set unknown"
        session.note(text, refused: refusal?(result)) { Origins.capture unless connecting? }
      end

      # PostgreSQL's answer to a try for a lock that it has not given: no row, or only `false`.
      def refusal?(result)
        return false unless result.respond_to?(:ntuples) && !result.cleared?

        result.ntuples <= 1 && (result.values.flatten - [false, "f"]).empty?
      end

      def session_for(owner, connection)
        return if connection.nil? || connection.frozen? || !Refork.main_ractor?

        @connections[connection] = true
        session_of(connection) ||
          connection.instance_variable_set(:@refork_session, DatabaseSession.new(owner))
      end

      def watch_driver(owner, connection)
        return if connection.respond_to?(:refork_query, true) || !session_for(owner, connection)

        methods = SENDING.select { |method| connection.respond_to?(method) }
        Wrapper.around(connection.singleton_class, methods, "DatabaseSessions.driver")
      end

      # Its own statements have been read already.
      def of_library?
        caller_locations.any? { |call| call.base_label.start_with?("log") && LIBRARIES.match?(call.path) }
      end

      def connecting?
        caller_locations.any? { |call| CONNECTING.include?(call.base_label) && LIBRARIES.match?(call.path) }
      end

      def session_of(connection) = connection.instance_variable_get(:@refork_session)

      def open?(connection)
        %i[finished? closed?].none? { |ask| connection.respond_to?(ask) && connection.public_send(ask) }
      end
    end
  end
end
