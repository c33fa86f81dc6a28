# frozen_string_literal: true

module Refork
  # One thread's CPU time. Reading it is a system call, so each request reads it once, at its end.
  class CpuClock
    def initialize
      @last = 0
      lap
    end

    # Microseconds since the last lap.
    def lap
      last = @last
      (@last = Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID, :microsecond)) - last
    end
  end
end
