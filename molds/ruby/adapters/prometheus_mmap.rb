# frozen_string_literal: true

module Refork
  # Keeps prometheus-client-mmap's sums exact, and its files few, while workers come and go.
  #
  # Each process locks and maps files that are named after its pid, and a scrape adds up all files.
  class PrometheusMmapAdapter < Adapter
    VALUE = "Prometheus::Client::MmapedValue"
    LOCKER = "Prometheus::Client::Helper::FileLocker"
    # A file starts with the number of bytes that are in use, which counts this header.
    EMPTY_HEADER = [8, 0].pack("ll")

    # A worker carries on in the file of one that has gone. A gauge's `pid` label shows that file's slot.
    module ReusedFiles
      def ensure_exclusive_file(prefix = "mmaped_file")
        settings = Prometheus::Client.configuration
        return super if settings.pid_provider != Process.method(:pid)

        names = (0..).lazy.map { |slot| prefix.start_with?("gauge") ? "slot#{slot}-0" : "any-#{slot}" }
        paths = names.map { |name| "#{settings.multiprocess_files_dir}/#{prefix}_#{name}.db" }
        path = paths.find { |each| Prometheus::Client::Helper::FileLocker.lock_to_process(each) }
        File.binwrite(path, EMPTY_HEADER, 0) if prefix.start_with?("gauge_live") && File.size?(path)
        path
      end
    end

    # At its first use after a fork the library unlocks the old files, which takes the parent's locks away.
    # Closing is enough, since a lock ends with its last descriptor.
    module OwnLocks
      def unlock(path) = @file_locks&.delete(path)&.close
    end

    library "prometheus-client-mmap", version: VALUE, understands: "0.16"..."2"
    tracks VALUE

    def version
      require "prometheus/client/version"
      Prometheus::Client::VERSION
    end

    def after_load
      Prometheus::Client::Helper::MmapedFile.singleton_class.prepend(ReusedFiles)
      loaded(LOCKER).singleton_class.prepend(OwnLocks)
    end

    def judge = mark(locked_files, :safe)

    # At its first use after a fork a value closes its old file, and raises if an earlier generation has.
    def in_new_mold
      each(VALUE) { |value| value.instance_variable_set(:@file, nil) }
      drop_locks
    end

    def in_new_worker(_identity) = drop_locks

    # Removing the file would fail a scrape that has just listed it.
    def gone(pid)
      directory = Prometheus::Client.configuration.multiprocess_files_dir
      Dir.glob("gauge_live*_{#{pid},slot*}-*.db", base: directory) do |name|
        File.open(File.join(directory, name), "r+b") do |file|
          is_free = name.include?("_#{pid}-") || file.flock(File::LOCK_EX | File::LOCK_NB)
          file.syswrite(EMPTY_HEADER) if is_free && file.size.positive?
        end
      end
    end

    private

    def locked_files = loaded(LOCKER).instance_variable_get(:@file_locks)&.keys || []

    def drop_locks = locked_files.each { |path| loaded(LOCKER).unlock(path) }
  end
end
