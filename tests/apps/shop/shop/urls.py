from catalog import views
from django.contrib import admin
from django.urls import path

from . import telemetry

urlpatterns = [
    path("", views.ProductList.as_view(), name="products"),
    path("products.json", views.product_feed, name="feed"),
    path("products/<int:pk>/", views.ProductDetail.as_view(), name="product"),
    path("products/<int:pk>/delivery/", views.delivery, name="delivery"),
    path("products/<int:pk>/order/", views.place_order, name="place-order"),
    path("orders/<int:pk>/", views.OrderDetail.as_view(), name="order"),
    path("admin/", admin.site.urls),
    path("metrics", telemetry.prometheus, name="metrics"),
]
