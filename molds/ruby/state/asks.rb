# frozen_string_literal: true

module Refork
  # Counts the places that ask for the pid, for entropy, or whether a thread is alive. A place that two
  # requests reach makes a token or a check. One that only one has reached may have made an identity.
  module Asks
    PID = "the pid"
    ENTROPY = "entropy"
    EXIT_HANDLER = "an exit handler"
    DRAW = "a random number"
    LIFE = "a thread's life"
    MOST_PLACES = 4096
    # Calls of `rand` that are watched, so that a loop of them is not slowed for long.
    MOST_DRAWS = 10_000
    # Frames within which a helper's caller is looked for.
    DEPTH = 10

    Place = Struct.new(:subject, :path, :line, :name, :asked, :asked_before_fork, :recurs, :told, :lone)
    # The only request of this worker's that has reached a place.
    Lone = Struct.new(:request, :value, :origin)

    @places = {}
    @draws = 0

    class << self
      def watch = wrapped.each { |owner, names, handler| Wrapper.around(owner, names, "Asks.#{handler}") }

      # In a process that is never promoted, where counting would only cost time.
      def stop = wrapped.each { |owner, names| names.each { |name| Wrapper.remove(owner, name) } }

      def forget_parents
        @places.each_value do |place|
          place.lone = nil
          place.asked_before_fork = place.asked
        end
      end

      # `frames` go outwards from the call. Returns the value.
      def note(subject, value, frames)
        return value unless frames && Refork.main_ractor?

        frames.shift while frames.any? && Owners.of(frames.first.path) == :plumbing
        place_of(subject, frames)&.then { |place| count(place, value) }
        value
      end

      def checks_in(path)
        @places.values.select { |it| it.path == path && [PID, LIFE].include?(it.subject) && it.asked > 1 }
      end

      # Those that led to a call, and will lead to it again in a fork.
      def checks_before(origin)
        spot = origin.trail.find { |each| checks_in(each.first).any? && Source.follows_fork_check?(each) }
        spot ? checks_in(spot.first) : []
      end

      def recurring
        untold = @places.values.select { |place| place.recurs && !place.told }
        untold.each { |place| place.told = true }.map { { kind: "identity", id: _1.name, signs: "recurs" } }
      end

      def lone_places
        places = @places.values.select do |place|
          place.lone&.then do |lone|
            checks_before(lone.origin).empty?
          end
        end
        places.reject { |place| place.subject == PID && Source.drops_pid?([place.path, place.line]) }
      end

      # The rest are handlers for Wrapper.

      def pid(*) = note(PID, yield, caller_locations(2, 1))
      def entropy(*) = note(ENTROPY, yield, caller_locations(2, DEPTH))
      def life(*) = note(LIFE, yield, caller_locations(2, 1))

      def draw(*)
        value = yield
        return value unless Refork.main_ractor? && @draws <= MOST_DRAWS

        note(DRAW, value, caller_locations(2, 2)) if Origins.worker
        @draws += 1 if Origins.worker
        drawers.each { |owner| Wrapper.remove(owner, :rand) } if @draws > MOST_DRAWS
        value
      end

      private

      def wrapped
        [
          [Process.singleton_class, %i[pid], :pid],
          [Random.singleton_class, %i[urandom new_seed bytes], :entropy],
          [Thread, %i[alive?], :life],
          *drawers.map { |owner| [owner, %i[rand], :draw] }
        ]
      end

      def drawers = [Kernel, Kernel.singleton_class, Random.singleton_class]

      def count(place, value)
        place.asked += 1
        return if place.recurs || place.subject == LIFE || !(request = Origins.worker&.current_request_id)

        lone = place.lone || Lone.new(request, value.dup, Origins.capture)
        place.recurs = lone.request != request
        place.lone = (lone unless place.recurs)
      end

      def place_of(subject, frames)
        return unless (frame = frames.first) && (owner = Owners.of(frame.path)) != :runtime
        return if subject == DRAW && owner != :app

        # One helper may make both tokens and identities.
        outer = apps_caller(frames, owner) if subject.equal?(ENTROPY) || subject.equal?(DRAW)
        return if owner == :vouched && !outer

        name = "#{frame.path}:#{frame.lineno}"
        name = "#{outer.path}:#{outer.lineno} through #{File.basename(name)}" if outer
        return @places[[subject, name]] if @places.size == MOST_PLACES

        @places[[subject, name]] ||= Place.new(subject, frame.path, frame.lineno, name, 0, 0)
      end

      def apps_caller((frame, *others), owner)
        outer = others.find { |it| it.path != frame.path || (owner == :app && it.lineno != frame.lineno) }
        outer if outer && Owners.of(outer.path) == :app
      end
    end
  end
end
