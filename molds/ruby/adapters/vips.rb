# frozen_string_literal: true

module Refork
  # libvips hands work to the threads of its pool, which a fork loses while it still counts on them.
  # Until it has started one, and once they have all left, a fork is safe.
  class VipsAdapter < Adapter
    ADVICE = "libvips hangs in a fork of a process that has its threads. Make images in a background " \
             "job, or send their paths to a pool with `refork: {after: off}`."

    library "ruby-vips", version: "Vips::VERSION"

    # The threads are native, so the last operation stands for their origin.
    def after_load = Wrapper.around(::Vips::Operation.singleton_class, %i[call], "Origins.used")

    def judge
      origin = Origins.of(::Vips::Operation).to_h.except(:library)
      mark(idle_threads, :unsafe, advice: ADVICE, **origin)
    end

    # They work only while one of the app's threads waits for them.
    def idle_threads = native_threads(/libvips|vips worker/)
  end
end
