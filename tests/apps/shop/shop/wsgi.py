from django.core.wsgi import get_wsgi_application

from . import telemetry

telemetry.start()
application = get_wsgi_application()
