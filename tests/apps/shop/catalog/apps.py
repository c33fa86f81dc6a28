import joblib
from django.apps import AppConfig
from django.conf import settings


class CatalogConfig(AppConfig):
    name = "catalog"

    def ready(self):
        # Gradient boosting, which predicts on OpenMP's threads.
        self.delivery_model = joblib.load(settings.BASE_DIR / "delivery.joblib")
