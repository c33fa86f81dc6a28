# frozen_string_literal: true

module Refork
  # What statements have changed in one database session, and closing its connection would undo.
  class DatabaseSession
    Change = Struct.new(:kind, :name, :origin)

    LOCK = "a lock"
    TABLE = "the temporary object"
    SETTING = "the setting"
    PROCEDURE = "whatever was set by the procedure"
    NAME = /(?:(?:pg_)?temp\.)?([\w.$\#@]+)/
    OBJECT = /(?:table|view|sequence|trigger|function)\s+(?:if\s+(?:not\s+)?exists\s+)?/
    LOOKING = /table_x?info|table_list|index_x?info|index_list|foreign_key_(?:list|check)/
    CHANGES = [
      [TABLE, /\Acreate\s+(?:or\s+replace\s+|global\s+|local\s+)?temp\w*\s+#{OBJECT}#{NAME}/],
      [TABLE, /\Acreate\s+(?:virtual\s+)?#{OBJECT}(?=(?:pg_)?temp\.|\#)#{NAME}/],
      [TABLE, /\A(?:select|with)\b.*?\binto\s+(?:local\s+)?temp(?:orary)?\s+(?:table\s+)?#{NAME}/m],
      [SETTING, /\Aset\s+(?!local\s|transaction\s|constraints\s)(?:session\s+)?#{NAME}/],
      [SETTING, /\bset_config\s*\(\s*'?([^',]+)(?!.*,\s*(?:true|'t')\s*\))/m],
      [SETTING, /\Apragma\s+(?:\w+\.)?(?!#{LOOKING}|user_version|wal_checkpoint)(\w+)\s*[=(]/],
      [SETTING, /\A(use|alter\s+session|load)\s+(?!data\b|xml\b)/],
      [SETTING, /\Aselect\b.*?(@\w+)\s*:=/m],
      [PROCEDURE, /\A(?:call|exec|execute\s+procedure)\s+#{NAME}/],
      [PROCEDURE, /\A(do)\s/],
      ["the attached database", /\Aattach\b.*\bas\s+#{NAME}/m],
      ["the subscription", /\Alisten\s+#{NAME}/],
      ["the prepared statement", /\Aprepare\s+(?!transaction\s)#{NAME}/],
      ["the cursor", /\Adeclare\s+#{NAME}.*?\bwith\s+hold\b/m]
    ].freeze
    UNDOINGS = [
      [TABLE, /\Adrop\s+(?:temporary\s+)?#{OBJECT}#{NAME}/],
      [SETTING, /\Areset\s+#{NAME}/],
      [SETTING, /\Aset\s+(?:session\s+)?#{NAME}\s*(?:to|=)\s*default\b/],
      ["the attached database", /\Adetach\s+(?:database\s+)?#{NAME}/],
      ["the subscription", /\Aunlisten\s+([\w.*]+)/],
      ["the prepared statement", /\Adeallocate\s+(?:prepare\s+)?#{NAME}/],
      ["the cursor", /\Aclose\s+#{NAME}/]
    ].freeze
    LOCKING = /\b(pg_(?:try_)?advisory_lock(?:_shared)?|get_lock)\s*\(/
    UNLOCKING = /\b(?:pg_advisory_unlock(?:_shared)?|release_lock)\s*\(/
    UNLOCKING_ALL = /\b(?:pg_advisory_unlock_all|release_all_locks)\s*\(/
    # A text, a comment, or the end of a statement.
    PARTS = %r{'[^']*+'|--[^\n]*|/\*.*?\*/|;}m

    # `owner` is the library's object through which the connection is used.
    attr_reader :owner, :changes

    def initialize(owner)
      @owner = owner
      @changes = []
    end

    def locks = changes.select { |change| change.kind == LOCK }

    # The block returns the statement's origin, or nil if it runs again at each connect.
    def note(sql, refused:, &origin)
      parts = statements(sql).reject(&:empty?)
      parts.each do |statement|
        CHANGES.each do |kind, pattern|
          name = statement[pattern, 1]
          add(kind, name, &origin) if name && !statement.include?("on commit drop")
        end
        functions = statement.scan(LOCKING).flatten
        functions = functions.grep_v(/try/) if refused && parts.one?
        functions.each { |function| add(LOCK, "from #{function}", &origin) }
        undo(statement)
      end
    end

    private

    # Locks are counted, but a try may have failed unseen and is then never undone, so it counts once.
    def add(kind, name)
      counted = kind == LOCK && !name.include?("try")
      return if !counted && changes.any? { |change| change.kind == kind && change.name == name }

      yield&.then { |origin| changes << Change.new(kind, name, origin) }
    end

    def undo(statement)
      changes.clear if statement.start_with?("discard all")
      forget(LOCK, "all") if UNLOCKING_ALL.match?(statement)
      statement.scan(UNLOCKING) { changes.delete(locks.last) }
      UNDOINGS.each { |kind, pattern| statement[pattern, 1]&.then { |name| forget(kind, name) } }
    end

    def forget(kind, name)
      changes.reject! { |change| change.kind == kind && [change.name, "all", "*"].include?(name) }
    end

    # In lower case, and without comments, long texts or the quotes around names.
    def statements(sql)
      # A longer text may be a user's, and say anything.
      text = sql.b.gsub(PARTS) { |part| part == ";" ? "\0" : part[/\A'[\w.]*'\z/] || " " }
      text.downcase.delete("\"`").split("\0").map(&:strip)
    end
  end
end
