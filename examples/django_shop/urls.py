from django.contrib.auth.views import LoginView, LogoutView
from django.urls import path

from examples.django_shop import page

urlpatterns = [
    path("", page.show),
    path("ask", page.ask),
    path("decide", page.decide),
    path("login", LoginView.as_view()),
    path("logout", LogoutView.as_view()),
]
